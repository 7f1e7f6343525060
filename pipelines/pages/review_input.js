// Keys and taps. A review is final, so none may come from a slip: a card must be in sight, and have been so for a moment.

const GLANCE = 250, DOUBLE_TAP = 500, FINGER = 20, TYPING = 600;  // In milliseconds, but for the finger's pixels.

// The second tap of two lands on whatever the first has put there.
let lastTap = { time: -Infinity };
document.addEventListener("click", (event) => {
  if (!event.detail) return;
  const { clientX: x, clientY: y, timeStamp: time, target } = event;
  const isClose = time - lastTap.time < DOUBLE_TAP && Math.hypot(x - lastTap.x, y - lastTap.y) < FINGER;
  const isSecond = event.detail > 1 || (isClose && scrollY === lastTap.scrollY);
  lastTap = { x, y, time, scrollY };
  if (isSecond && target.closest("#cards :is(button, summary), #apply")) {
    event.preventDefault();
    event.stopPropagation();
  } else say("");
}, true);
document.addEventListener("click", () => { lastTap.scrollY = scrollY; });

function mayJudge(card) {
  if (card.entry.status === "unreadable") return false;
  if (!isInSight(card)) {
    goTo(card.entry, true);
    say("This card was out of sight. Look at it, and press the key again.");
  } else if (performance.now() - card.since < GLANCE) say("That was too quick to have read this card. Press the key again.");
  else return true;
  return false;
}

function judge(card, how) {
  if (!mayJudge(card)) return;
  how(card.entry);
  if (card.hasAttribute("data-review")) move(card, 1, true);
}

// Letters that follow each other closely may be a word that was meant for the search. The first that is no shortcut
// shows it, and takes back what the others did.
const NO_BURST = { text: "", time: -Infinity };
let burst = NO_BURST;
document.addEventListener("pointerdown", () => { burst = NO_BURST; });

function startSearch() {
  clearTimeout(burst.saving);
  if (actions.done.length > burst.done) {
    while (actions.done.length > burst.done) step(true);
    actions.undone = [];
  }
  while (actions.done.length < burst.done && actions.undone.length) step(false);
  if (place.checking) return say(`"${burst.text}" is no shortcut. The search is under Review.`);
  Object.assign(element("search"), { value: burst.text }).focus();
  say("");
  search();
}

function edit(card) {
  goTo(card.entry);
  Object.assign(card.querySelector("textarea"), { byKey: true }).focus({ preventScroll: true });
  card.querySelector("textarea").select();
}

function shortcutOf({ key, shiftKey, target }, card) {
  const name = key.length === 1 ? key.toLowerCase() : key, steps = { j: 1, ArrowRight: 1, k: -1, ArrowLeft: -1 };
  if (name === "/") return () => { element("search").focus(); element("search").select(); };
  if (name === "s") return () => { burst.saving = setTimeout(save, TYPING); };
  if (name === "u") return () => travel(!shiftKey);
  if (Object.hasOwn(steps, name)) return () => card ? move(card, steps[name]) : goTo(firstInSight()?.entry);
  if (!card) return;
  if (name === "a") return () => judge(card, approve);
  if (name === "x" && !place.checking) return () => judge(card, (entry) => decide(entry, ""));
  if (name === "w" && place.checking) return () => judge(card, markWrong);
  if (name === "e" || (name === "Enter" && target === card)) return () => edit(card);
  if (name === " " && target === card) return () => card.querySelector("summary")?.click();
  const other = /^[1-9]$/.test(name) && !place.checking && card.entry.alternatives[name - 1];
  if (other) return () => mayJudge(card) && decide(card.entry, other);
}

// Each gives whether it has dealt with the key.
function pressed(event, card) {
  const { key, repeat, timeStamp: time } = event, isCharacter = key.length === 1 && key !== " ";
  if (repeat && (isCharacter || key === "Enter") && !/^[jk]$/i.test(key)) return true;
  const followsOn = isCharacter && time - burst.time < TYPING && !burst.text.endsWith(key);
  const afterSave = followsOn && burst.saving;
  if (isCharacter) burst = followsOn ? { ...burst, text: burst.text + key, time } : { text: key, time, done: actions.done.length };
  const shortcut = shortcutOf(event, card);
  if (!afterSave && shortcut) {
    say("");
    shortcut();
  } else if (isCharacter) {
    startSearch();
    burst = NO_BURST;
  }
  return Boolean(shortcut) || isCharacter;
}

// The caption lies behind an enlarged picture, so a key only brings it back. E may go on to edit it.
function pressedOnPicture(event, zoom) {
  const { key } = event, card = zoom.closest(".card");
  if (key.length > 1 && !/^(Escape|Enter|Arrow)/.test(key)) return false;
  if (event.repeat) return true;
  zoom.open = false;
  goTo(card.entry, true);
  if (key.toLowerCase() === "e") edit(card);
  return true;
}

function typed({ key, repeat }, card) {
  burst = NO_BURST;
  if (key !== "Enter" && key !== "Escape") return false;
  if (repeat) return true;
  if (!card) goTo(shown[0]);
  else if (key === "Escape") {
    act([[card.entry, recordOf(card.entry).review]]);
    card.focus({ preventScroll: true });
  } else if (recordOf(card.entry).draft !== undefined) {
    approve(card.entry);
    move(card, 1, true);
  } else judge(card, approve);
  return true;
}

// The enlarged picture hides the rest of the page, which would lose the focus.
document.addEventListener("toggle", ({ target }) => {
  if (target.matches(".zoom[open]")) target.querySelector("summary").focus();
}, true);

document.addEventListener("keydown", (event) => {
  const { target } = event, zoom = document.querySelector(".zoom[open]");
  if (element("replacing").open || event.isComposing || event.altKey) return;
  if (event.ctrlKey || event.metaKey) {
    const key = event.key.toLowerCase();
    if (key === "s") save();
    else if (key === "z" && !target.matches("textarea, input")) travel(!event.shiftKey);
    else return;
    event.preventDefault();
  } else if (!target.matches("select")) {
    const handled = zoom ? pressedOnPicture(event, zoom) : (target.matches("textarea, input") ? typed : pressed)(event, target.closest(".card"));
    if (handled) event.preventDefault();
  }
});
