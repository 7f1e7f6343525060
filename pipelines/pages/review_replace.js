// Find and replace. A replaced caption is a reviewed one, so each is shown with its picture first, some at a time.

const AT_ONCE = 24;
let offered = [], passedOver = new Set();

function offerChanges() {
  const phrase = tidy(element("find").value), instead = tidy(element("instead").value), pattern = whole(phrase);
  const open = phrase ? shown.filter((entry) => !passedOver.has(entry) && typedOf(entry).search(pattern) >= 0) : [];
  const all = open.map((entry) => ({ entry, text: tidy(replaced(tidy(typedOf(entry)), phrase, instead)) })).filter(({ entry, text }) => text !== textOf(entry));
  offered = all.slice(0, AT_ONCE).map((change) => ({ ...change, tick: made("input", { type: "checkbox", checked: true }) }));
  element("changes").replaceChildren(...offered.map(({ entry, text, tick }) => {
    const row = made("label"), texts = made("span", { dir: "auto" });
    texts.append(made("del", { textContent: typedOf(entry) }), text || "No usable caption");
    row.append(tick, ...(entry.picture ? [made("img", { src: entry.picture, alt: entry.id })] : []), texts);
    return row;
  }));
  element("changes").scrollTop = 0;
  const among = shown === entries ? "" : " among those that your search shows";
  const rest = all.length > offered.length ? ` These are the first ${offered.length}.` : "";
  element("found").textContent = !phrase ? "It finds whole words, in any letter case."
    : `${all.length} caption${all.length === 1 ? "" : "s"} to change${among}.${rest}${all.length ? " Each counts as reviewed, so untick any that would still be wrong." : ""}`;
  element("apply").disabled = !offered.length;
}

function offerAnew() {
  passedOver = new Set();
  offerChanges();
}

element("replace").onclick = () => {
  element("find").value = element("search").value;
  element("replacing").showModal();
  offerAnew();
};
element("find").oninput = element("instead").oninput = offerAnew;
element("close").onclick = () => element("replacing").close();
element("apply").onclick = () => {
  act(offered.filter(({ tick }) => tick.checked).map(({ entry, text }) => [entry, reviewOf(entry, text)]));
  for (const { entry } of offered) passedOver.add(entry);
  offerChanges();
  if (!offered.length) element("replacing").close();
};
