// Captions and file names only ever reach the page through textContent, values and attributes, so they stay text.
// Only one page of cards exists at a time, which keeps it quick whatever the number of images.

const PAGE = 48, LOW = 0.5;
const element = (id) => document.getElementById(id);
const made = (tag, properties) => Object.assign(document.createElement(tag), properties);
const say = (text) => { element("notice").textContent = text; };
const cards = () => [...element("cards").children];

{% for part in ("state", "words", "cards", "check", "files", "replace", "input") %}
{% include "review_" ~ part ~ ".js" %}

{% endfor %}

const FILTERS = {
  all: ["All", () => true],
  suggested: ["Suggested", (entry) => entry.suggested],
  open: ["Not reviewed", (entry) => !isReviewed(entry)],
  reviewed: ["Reviewed", isReviewed],
  unfinished: ["Unfinished", (entry) => recordOf(entry).draft !== undefined],
  low: ["Low confidence", (entry) => entry.status !== "unreadable" && !entry.reviewed && (entry.status !== "ok" || entry.confidence < LOW)],
  declined: ["Declined", (entry) => entry.status !== "ok" && !entry.reviewed],
};
const place = { checking: false, group: 0, page: 0, search: "", filter: "all", focus: "", ...ofTab("place") };
let shown = entries;

function showCount() {
  const waiting = unsaved(), all = [...records.values()], drafts = all.filter(({ draft }) => draft !== undefined).length;
  const reviewed = all.filter(({ review }) => review?.caption !== undefined).length;
  const parts = place.checking
    ? [showFinding(), answers().length && checkNow() !== savedCheck && "not saved"]
    : [`${reviewed} reviewed`, waiting && `${waiting} not saved`];
  element("count").textContent = [...parts, drafts && `${drafts} unfinished`].filter(Boolean).join(", ");
  element("save").disabled = !(place.checking ? answers() : toBeSaved()).length && !drafts;
  element("undo").disabled = !actions.done.length;
  element("redo").hidden = !actions.undone.length;
}

function changed(some) {
  const touched = new Set(some);
  for (const card of cards()) if (touched.has(card.entry)) showState(card);
  showCount();
}

function showPage(number) {
  const last = Math.max(0, Math.ceil(shown.length / PAGE) - 1), page = Math.min(Math.max(number, 0), last);
  if (document.activeElement.matches("textarea")) document.activeElement.blur();
  element("cards").replaceChildren(...shown.slice(page * PAGE, (page + 1) * PAGE).map(cardOf));
  element("place").textContent = shown.length ? `Page ${page + 1} of ${last + 1}` : "Nothing matches.";
  element("previous").disabled = page === 0;
  element("next").disabled = page === last;
  ofTab("place", Object.assign(place, { page }));
  showCount();
}

function matching() {
  const words = folded(place.search).split(/\s+/).filter(Boolean).map(beginning), [, passes] = FILTERS[place.filter];
  if (place.filter === "all" && !words.length) return entries;
  return entries.filter(passes).filter((entry) => {
    const text = words.length && folded([entry.id, typedOf(entry), ...[...entry.notes, ...entry.facts].map(([, value]) => value)].join(" "));
    return words.every((word) => word.test(text));
  });
}

function show(changes) {
  const { checking, group, search, filter, page } = Object.assign(place, changes);
  shown = checking ? toCheck(group) : matching();
  document.body.classList.toggle("checking", checking);
  element("checking").hidden = !checking;
  for (const [id, value] of Object.entries({ search, filter, group })) if (element(id).value !== String(value)) element(id).value = value;
  if (check) [element("to-review").ariaPressed, element("to-check").ariaPressed] = [!checking, checking];
  element("save").firstElementChild.textContent = checking ? " check" : " corrections";
  element("matches").textContent = shown === entries ? "" : `${thousands(shown.length)} of ${thousands(entries.length)}`;
  showPage(page);
}

function search() {
  show({ search: element("search").value, filter: element("filter").value, page: 0 });
  scrollTo(0, 0);
}

// From the top of a card's picture to the end of its caption; and the height that is free of the bar.
function extentOf(card) {
  const box = card.querySelector("textarea"), { top } = card.getBoundingClientRect();
  return { top, bottom: (box.hidden ? card : box).getBoundingClientRect().bottom, room: element("bar").getBoundingClientRect().top };
}

function isInSight(card) {
  const { top, bottom, room } = extentOf(card);
  return top > -16 && bottom - 8 < Math.max(room, bottom - top + 16);
}

const firstInSight = () => cards().find(isInSight) ?? cards()[0];

// `unasked`: the page chose to go there, so the person has yet to look at it.
function goTo(entry, unasked = false) {
  if (!entry) return;
  if (!shown.includes(entry)) show({ checking: false, search: "", filter: "all" });
  const number = shown.indexOf(entry);
  if (Math.floor(number / PAGE) !== place.page) showPage(Math.floor(number / PAGE));
  const card = cards()[number % PAGE];
  card.focus({ preventScroll: true });
  const { top, bottom, room } = extentOf(card), buttons = card.querySelector(".standing").getBoundingClientRect().bottom;
  if (top < 0 || Math.max(bottom, buttons) > room) scrollBy(0, top - 8);
  if (unasked) card.since = performance.now();
}

const move = (card, steps, unasked) => goTo(shown[shown.indexOf(card.entry) + steps] ?? card.entry, unasked);

function travel(back) {
  const touched = step(back);
  if (touched.length === 1) goTo(touched[0]);
  else say(touched.length ? `${back ? "Undid" : "Redid"} the change to ${touched.length} captions.` : `Nothing to ${back ? "undo" : "redo"}.`);
}

function catchUp() {
  recallAll();
  savedCheck = stored((kept) => kept.getItem(savedCheckKey)) ?? savedCheck;
  changed(entries);
}

function startCheck(group) {
  show({ checking: true, group, page: 0, reviewedLast: actions.done.at(-1)?.[0][0] });  // That one skipped no draw.
  showPage(Math.floor(figuresOf(group).drawn / PAGE));
}

for (const [value, [label]] of Object.entries(FILTERS)) if (value !== "suggested" || suggested) element("filter").append(new Option(label, value));
groups.forEach((group, number) => element("group").append(new Option(`${groupName(group)} (${thousands(drawsOf(number).length)})`, number)));
element("search").oninput = element("filter").onchange = search;
element("group").onchange = () => startCheck(Number(element("group").value));
element("to-check")?.addEventListener("click", () => startCheck(place.group));
element("to-review")?.addEventListener("click", () => show({ checking: false, page: 0 }));
element("save").onclick = save;
element("undo").onclick = () => travel(true);
element("redo").onclick = () => travel(false);
element("load").onclick = () => element("file").click();
element("file").onchange = ({ target }) => target.files[0] && load(target.files[0]).then(() => { target.value = ""; });
element("previous").onclick = () => goTo(shown[(place.page - 1) * PAGE]);
element("next").onclick = () => goTo(shown[(place.page + 1) * PAGE]);
element("cards").addEventListener("focusin", ({ target }) => ofTab("place", Object.assign(place, { focus: target.closest(".card").entry.id })));
window.addEventListener("storage", ({ key }) => {
  if (!byKey.has(key)) return catchUp();
  recall(byKey.get(key), localStorage.getItem(key));
  changed([byKey.get(key)]);
});
// A tab that was asleep has missed those.
for (const name of ["focus", "pageshow"]) window.addEventListener(name, catchUp);
window.addEventListener("beforeunload", (event) => !isKept() && records.size && (unsaved() || place.checking) && event.preventDefault());

recallAll();
// The page may have been made again since this tab was last here.
if (place.group >= groups.length) Object.assign(place, { checking: false, group: 0 });
show(place.filter === "suggested" && !suggested ? { filter: "all" } : {});
(cards().find(({ entry }) => entry.id === place.focus) ?? cards()[0])?.focus({ preventScroll: true });
