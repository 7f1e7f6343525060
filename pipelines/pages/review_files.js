// Saving the corrections and the check, and loading either again.

function download(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  made("a", { href, download: name }).click();
}

function lineOf(entry) {
  const caption = toSave(entry), { id, source, fingerprint } = entry;
  const review = caption === null ? "withdrawn" : !caption ? "no_caption" : caption === entry.caption ? "approved" : "corrected";
  const original = recordOf(entry).review?.original ?? (entry.reviewed && caption !== null ? "" : entry.caption);
  return `${JSON.stringify({ image_id: id, caption: caption ?? "", review, original, style, length, source, fingerprint })}\n`;
}

const savedCheckKey = JSON.stringify(["uncap", location.pathname, "check"]);
let savedCheck = stored((kept) => kept.getItem(savedCheckKey));
const checkNow = () => JSON.stringify([check.id, answers()]);
const toBeSaved = () => entries.filter((entry) => toSave(entry) !== undefined);

function save() {
  if (document.activeElement.matches(".card textarea")) {
    const { entry } = document.activeElement.closest(".card");
    if (recordOf(entry).draft !== undefined) approve(entry);
  }
  recallAll();
  if (place.checking) {
    if (!answers().length) return;
    download("check.json", [JSON.stringify({ format: check.format, ...check, answers: Object.fromEntries(answers()) })]);
    savedCheck = checkNow();
    stored((kept) => kept.setItem(savedCheckKey, savedCheck));
    say(`Give check.json to uncap check.${unsaved() ? " Your approvals and corrections are saved under Review." : ""}`);
  } else if (toBeSaved().length) {
    download("corrections.jsonl", toBeSaved().map(lineOf));
    for (const entry of toBeSaved()) update(entry, { saved: toSave(entry) });
  }
  changed(entries);
}

function loadCheck(file) {
  if (file.id !== check?.id) return "That is a check of other captions. Nothing was loaded.";
  const given = Object.entries(file.answers).map(([id, answer]) => [byId.get(id), answer === "wrong"]);
  const lacking = given.filter(([entry]) => entry && answerOf(entry) === undefined);
  act(lacking.map(([entry, isWrong]) => [entry, isWrong ? { mark: "wrong" } : reviewOf(entry, entry.caption)]));
  return `Loaded ${lacking.length} answers.`;
}

// A picture is known by its bytes, and among copies by its name. The file replaces what the page has, and Undo takes that back.
function loadCorrections(lines) {
  const copies = Map.groupBy(entries.filter((entry) => entry.fingerprint), (entry) => entry.fingerprint), found = new Map();
  let others = 0;
  for (const line of lines) {
    if (typeof line.caption !== "string") throw new TypeError("no caption");
    const some = copies.get(line.fingerprint) ?? [], named = byId.get(line.image_id);
    const entry = named && named.fingerprint === (line.fingerprint ?? named.fingerprint) ? named : some.length === 1 && some[0];
    const isOfThisKind = (line.style ?? "") === style && (line.length === "paragraph") === (length === "paragraph");
    if (entry && isOfThisKind && (tidy(line.caption) || ["no_caption", "withdrawn"].includes(line.review))) found.set(entry, line);
    else others++;
  }
  const captionOf = (line) => line.review === "withdrawn" ? null : tidy(line.caption);
  const replacing = [...found].filter(([entry, line]) => recordOf(entry).review && toSave(entry) !== captionOf(line)).length;
  act([...found].map(([entry, line]) => {
    if (captionOf(line) === null) return [entry, entry.reviewed ? { mark: "withdrawn" } : undefined];
    return [entry, reviewOf(entry, captionOf(line), typeof line.original === "string" ? { original: line.original } : {})];
  }));
  for (const [entry, line] of found) update(entry, { saved: captionOf(line) });
  changed([]);
  return [
    `Loaded ${found.size} review${found.size === 1 ? "" : "s"}.`,
    replacing ? `That replaced ${replacing} on this page: Undo takes it back.` : "",
    others ? `Left out ${others} of other pictures or another style, so keep that file.` : "",
  ].join(" ").trim();
}

async function load(file) {
  const text = await file.text();
  try {
    const isCheck = /^\s*\{\s*"format": ?"uncap check"/.test(text);
    say(isCheck ? loadCheck(JSON.parse(text)) : loadCorrections(text.split("\n").filter(tidy).map((line) => JSON.parse(line))));
  } catch {
    say(`${file.name} is not a file that this page saved. Nothing was loaded.`);
  }
}
