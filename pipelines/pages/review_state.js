// What the person has decided, where the browser keeps it, and the way back through it.

const { entries, style, length, suggested, check, groups, rules } = JSON.parse(element("data").textContent);
const pictures = element("pictures").textContent.split("\n");
const kind = length === "paragraph" ? [length] : [];
entries.forEach((entry, number) => {
  // Each image is kept under a key of its own, so two tabs never undo each other's work.
  const key = JSON.stringify(["uncap", location.pathname, style, entry.id, entry.fingerprint, ...kind]);
  Object.assign(entry, { key, picture: pictures[number], suggested: number < suggested });
});
const byKey = new Map(entries.map((entry) => [entry.key, entry]));
const byId = new Map(entries.map((entry) => [entry.id, entry]));

// An entry -> its record:
//   review  has a `caption`, which is empty if none is usable; or a `mark`, which is "wrong" or "withdrawn"
//   draft   is text that was typed and not confirmed
//   saved   is the caption that the last saved file had, or null if that withdrew it
//   basis   is what the page showed then, since it may have been made again
const records = new Map();
const recordOf = (entry) => records.get(entry) ?? {};
const basisOf = (entry) => `${entry.reviewed ? "reviewed" : "new"} ${entry.caption}`;
const isKept = () => element("unkept").hidden;

function stored(work) {
  try {
    return work(localStorage);
  } catch {
    element("unkept").hidden = false;
  }
}

// What belongs to this tab alone: its place, and its way back. Only those are lost if it cannot be kept.
function ofTab(name, value) {
  const key = JSON.stringify(["uncap", location.pathname, name]);
  try {
    return value === undefined ? JSON.parse(sessionStorage.getItem(key)) : sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    return null;
  }
}

function update(entry, changes) {
  const record = { ...recordOf(entry), ...changes, basis: basisOf(entry) };
  const isEmpty = !record.review && record.draft === undefined && record.saved === undefined;
  if (isEmpty) records.delete(entry); else records.set(entry, record);
  stored((kept) => isEmpty ? kept.removeItem(entry.key) : kept.setItem(entry.key, JSON.stringify(record)));
}

// On a page that was made again: the model has taken it in, or it was about a caption that is gone.
function isOvertaken(entry, { review, saved, basis }) {
  if (basis === basisOf(entry)) return false;
  if (review?.mark === "withdrawn") return !entry.reviewed;
  return review?.caption === undefined || (entry.reviewed && saved === review.caption);
}

function recall(entry, text) {
  let record = JSON.parse(text);
  // uncap 0.1 kept only a caption, and whether it was saved.
  if (record?.caption) record = { review: { caption: record.caption }, saved: record.saved ? record.caption : undefined };
  if (record) records.set(entry, isOvertaken(entry, record) ? { draft: record.draft } : record); else records.delete(entry);
}

function recallAll() {
  if (isKept()) stored((kept) => {
    records.clear();
    for (const key of Object.keys(kept)) if (byKey.has(key)) recall(byKey.get(key), kept.getItem(key));
  });
}

const tidy = (text) => text.replace(/\s+/g, " ").trim();
const textOf = (entry) => recordOf(entry).review?.caption ?? entry.caption;
const typedOf = (entry) => recordOf(entry).draft ?? textOf(entry);

// "approved", "corrected", "no_caption", "wrong", "withdrawn", or nothing.
function verdictOf(entry) {
  const { review } = recordOf(entry);
  if (!review || review.mark) return review?.mark;
  return !review.caption ? "no_caption" : review.caption === entry.caption ? "approved" : "corrected";
}

const isReviewed = (entry) => recordOf(entry).review?.caption !== undefined || (entry.reviewed && !recordOf(entry).review);

// The caption that a saved file should have: null to withdraw one, and undefined for no line. What was once saved
// may have been taken in, so undoing it needs a line too.
function toSave(entry) {
  const { review, saved } = recordOf(entry);
  if (review?.caption !== undefined) return review.caption;
  if (review?.mark === "withdrawn") return null;
  if (saved !== undefined) return entry.reviewed ? entry.caption : null;
}

const unsaved = () => [...records].filter(([entry, { saved }]) => toSave(entry) !== saved).length;

// The words that a person took out are those of the model's own caption, never those of an earlier correction.
function reviewOf(entry, caption, more) {
  if (entry.reviewed && caption === entry.caption) return undefined;
  return { caption, original: recordOf(entry).review?.original ?? (entry.reviewed ? "" : entry.caption), ...more };
}

// An action is a list of [key, before, after], each of those two a review and a draft.
const actions = ofTab("actions") ?? { done: [], undone: [] };
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

// Gives the number of entries that changed. `confirms`: the draft becomes the review, so undoing brings neither back.
function act(reviews, confirms = false) {
  const action = [];
  for (const [entry, review] of reviews) {
    const { review: old, draft } = recordOf(entry), before = { review: old, draft: confirms ? undefined : draft };
    if (!same(before, { review })) action.push([entry.key, before, { review }]);
    update(entry, { review, draft: undefined });
  }
  if (action.length) {
    actions.done.push(action);
    actions.undone = [];
    ofTab("actions", actions);
  }
  changed(reviews.map(([entry]) => entry));
  return action.length;
}

// Undoes or redoes one action, and gives its entries. What another tab has changed since stays.
function step(back) {
  const [from, to] = back ? [actions.done, actions.undone] : [actions.undone, actions.done], touched = [];
  while (from.length && !touched.length) {
    const action = from.pop();
    for (const [key, before, after] of action) {
      const entry = byKey.get(key), [now, wanted] = back ? [after, before] : [before, after];
      if (!entry || !same(recordOf(entry).review, now.review)) continue;
      const { draft } = recordOf(entry);
      update(entry, { review: wanted.review, draft: draft === now.draft ? wanted.draft : draft });
      touched.push(entry);
    }
    if (touched.length) to.push(action);
  }
  ofTab("actions", actions);
  changed(touched);
  return touched;
}
