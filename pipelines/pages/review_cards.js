// One card, and what can be done to it.

const STATES = { approved: "Approved", corrected: "Corrected", no_caption: "No usable caption", wrong: "Wrong", withdrawn: "Withdrawn" };
const percent = (share) => `${Math.round(100 * share)}%`;

function stateOf(entry) {
  if (recordOf(entry).draft !== undefined) return "Unfinished: press Enter";
  if (place.checking && verdictOf(entry) === "corrected") return "Wrong, and corrected";
  if (verdictOf(entry)) return STATES[verdictOf(entry)];
  if (entry.reviewed) return "Reviewed earlier";
  if (place.checking) return `Draw ${shown.indexOf(entry) + 1}`;
  return [entry.suggested && "Suggested", entry.caption && `Confidence ${percent(entry.confidence)}`].filter(Boolean).join(" · ");
}

function showState(card) {
  const { entry } = card, { review, draft } = recordOf(entry), box = card.querySelector("textarea"), text = typedOf(entry);
  if (isReviewed(entry) || review?.mark === "wrong") card.dataset.review = verdictOf(entry) ?? "earlier"; else delete card.dataset.review;
  card.toggleAttribute("data-draft", draft !== undefined);
  card.classList.toggle("declined", entry.status !== "ok" && !isReviewed(entry));
  card.querySelector(".state").textContent = stateOf(entry);
  card.querySelector(".withdraw").hidden = !card.hasAttribute("data-review");
  if (box !== document.activeElement || tidy(box.value) !== tidy(text)) box.value = text;
  box.placeholder = isReviewed(entry) ? "No usable caption" : "Type a caption";
  for (const chip of card.querySelectorAll(".words button")) {
    const isGone = !whole(chip.word).test(text);
    chip.ariaPressed = isGone;
    chip.disabled = isGone && (draft !== undefined || !review?.struck?.includes(chip.word));
  }
}

const decide = (entry, text, confirms) => act([[entry, reviewOf(entry, tidy(text))]], confirms);

// An empty box that the person emptied means that no caption is usable. One that was empty means nothing yet.
function approve(entry) {
  const { review, draft } = recordOf(entry);
  if (draft === undefined && !textOf(entry) && !isReviewed(entry)) say("Type a caption, or choose No usable caption.");
  else if (draft !== undefined || review?.caption === undefined) decide(entry, typedOf(entry), true);
}

function withdraw(entry) {
  const isModels = entry.reviewed && !recordOf(entry).review;
  act([[entry, isModels ? { mark: "withdrawn" } : undefined]]);
}

// A correction says that the caption was wrong already, and is worth more.
function markWrong(entry) {
  if (recordOf(entry).draft !== undefined) approve(entry);
  if (answerOf(entry) !== true) act([[entry, { mark: "wrong" }]]);
}

// The review remembers the text that its words were struck from, so that a second click puts one back in its place.
function strike(entry, word) {
  const { review, draft } = recordOf(entry), goesOn = review?.struck && draft === undefined;
  const { base, struck } = goesOn ? review : { base: tidy(typedOf(entry)), struck: [] };
  const now = struck.includes(word) ? struck.filter((other) => other !== word) : [...struck, word];
  const isAsItWas = !now.length && base === entry.caption;
  act([[entry, isAsItWas ? undefined : reviewOf(entry, without(base, now), { base, struck: now })]]);
}

function typedInto(entry, text) {
  update(entry, { draft: tidy(text) === textOf(entry) ? undefined : text });
  changed([entry]);
}

function chipOf(entry, { word, given, support }) {
  const chip = made("button", { type: "button", word, className: given ? "given" : "", onclick: () => strike(entry, word) });
  chip.title = given ? "A fact that you gave" : "Strike out";
  chip.append(support === undefined ? word : made("mark", { textContent: `${word} ${percent(support)}` }));
  if (given) chip.append(made("small", { textContent: " given" }));
  return chip;
}

function showPicture(card) {
  const { entry } = card, part = (name) => card.querySelector(name);
  if (!entry.picture) return part(".zoom").remove();
  Object.assign(part("img"), { src: entry.picture, alt: entry.id }).style.aspectRatio = entry.shape;
  part("summary").ariaLabel = `Enlarge ${entry.id}`;
  part(".frame").style.setProperty("--shape", entry.shape);
  for (const { term, box: [left, top, right, bottom] } of entry.regions) {
    const box = part(".frame").appendChild(made("span", { className: "box" }));
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    part(".terms").append(made("span", { textContent: term }));
  }
}

function cardOf(entry) {
  const card = Object.assign(element("card").content.firstElementChild.cloneNode(true), { entry, ariaLabel: entry.id });
  const part = (name) => card.querySelector(name), box = part("textarea");
  showPicture(card);
  part(".reason").hidden = entry.status === "ok" || entry.reviewed;
  part(".reason").textContent = `${entry.status === "low_confidence" ? "Declined" : "No caption"}: ${entry.reason}.`;
  part(".name").textContent = entry.id;
  for (const [label, text] of [...entry.notes, ...entry.facts]) {
    part("dl").append(made("dt", { textContent: label }), made("dd", { textContent: text, dir: "auto" }));
  }
  part(".words").append(...entry.words.map((word) => chipOf(entry, word)));
  part(".others").append(...entry.alternatives.map((text) => made("button", {
    type: "button", textContent: text, dir: "auto", onclick: () => decide(entry, text),
  })));
  box.hidden = part(".actions").hidden = part(".standing").hidden = entry.status === "unreadable";
  box.ariaLabel = `Caption of ${entry.id}`;
  box.oninput = () => typedInto(entry, box.value);
  // Leaving the box confirms what was typed, unless the whole window is left, or a stray E may have led into it.
  box.onblur = () => {
    if (!document.hasFocus() || box === document.activeElement) return;
    if (recordOf(entry).draft !== undefined && !box.byKey) approve(entry); else showState(card);
    box.byKey = false;
  };
  if (place.checking) part(".approve").textContent = "Right";
  part(".approve").onclick = () => approve(entry);
  part(".wrong").onclick = () => markWrong(entry);
  part(".unusable").onclick = () => decide(entry, "");
  part(".withdraw").onclick = () => { withdraw(entry); card.focus({ preventScroll: true }); };
  showState(card);
  return card;
}
