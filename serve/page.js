"use strict";
// Captions and file names only ever reach the page through textContent and attributes, so they stay text.

const BOXES = 4;
const ATTEMPTS = 5;
const element = (id) => document.getElementById(id);
const say = (text) => { element("status").textContent = text; };

async function call(path, options = {}) {
  const key = element("key").value.trim();
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
    if (response.ok) return response.json();
    const wait = response.headers.get("Retry-After");
    if (wait && attempt < ATTEMPTS) {
      await new Promise((resolve) => setTimeout(resolve, 1000 * Number(wait)));
      continue;
    }
    if (response.status === 401) {
      element("key-label").hidden = false;
      throw new Error(key ? "That key is not valid." : "Enter a key first.");
    }
    const body = await response.json().catch(() => ({}));
    throw new Error(body.error?.message ?? `The service answered ${response.status}.`);
  }
}

async function listModels() {
  try {
    const { data } = await call("v1/models");
    element("model").replaceChildren(...data.map((model) => new Option(model.id, model.id)));
    element("model-label").hidden = data.length < 2;
    say("");
  } catch (error) {
    say(error.message);
  }
}

function drawBox(frame, { term, box: [left, top, right, bottom] }, { width, height }) {
  const box = frame.appendChild(document.createElement("div"));
  box.className = "box";
  box.setAttribute("aria-hidden", "true");
  const shares = [top / height, 1 - right / width, 1 - bottom / height, left / width];
  box.style.inset = shares.map((share) => `${100 * share}%`).join(" ");
  box.appendChild(document.createElement("span")).textContent = term;
}

async function copy(caption) {
  try {
    await navigator.clipboard.writeText(caption.textContent);
    say("Copied.");
  } catch {
    // Only https and localhost get a clipboard.
    getSelection().selectAllChildren(caption);
    say(document.execCommand("copy") ? "Copied." : "The caption is selected, ready to copy.");
  }
}

function addCard(file) {
  const card = element("card").content.firstElementChild.cloneNode(true);
  const picture = card.querySelector("img");
  picture.addEventListener("error", () => { picture.parentElement.hidden = true; });
  picture.addEventListener("load", () => URL.revokeObjectURL(picture.src));
  picture.src = URL.createObjectURL(file);
  card.querySelector(".name").textContent = file.name;
  return card;
}

async function fill(card, file) {
  const caption = card.querySelector(".caption");
  try {
    const model = element("model").value;
    const query = model ? `?model=${encodeURIComponent(model)}` : "";
    const body = new Blob([file], { type: "application/octet-stream" });
    const { results: [result] } = await call(`v1/captions${query}`, { method: "POST", body });
    if (result.status !== "ok") throw new Error(`No caption: ${result.reason}.`);
    caption.textContent = result.caption;
    card.querySelector("img").alt = result.caption;
    const regions = result.regions.slice(0, BOXES);
    regions.forEach((region) => drawBox(card.querySelector(".frame"), region, result));
    card.querySelector(".found").textContent = `Found: ${regions.map((region) => region.term).join(", ")}`;
    const button = card.querySelector("button");
    button.hidden = false;
    button.setAttribute("aria-label", `Copy the caption of ${file.name}`);
    button.addEventListener("click", () => copy(caption));
  } catch (error) {
    caption.textContent = error.message;
    caption.classList.add("failed");
  }
  say(`${file.name}: ${caption.textContent}`);
}

function captionAll(list) {
  const files = [...list];
  const cards = files.map(addCard);
  element("results").prepend(...cards);
  files.forEach((file, index) => fill(cards[index], file));
}

element("pick").addEventListener("click", () => element("files").click());
element("files").addEventListener("change", ({ target }) => { captionAll(target.files); target.value = ""; });
element("key").addEventListener("change", listModels);
document.addEventListener("paste", (event) => captionAll(event.clipboardData.files));
document.addEventListener("dragover", (event) => { event.preventDefault(); element("drop").classList.add("over"); });
document.addEventListener("dragleave", () => element("drop").classList.remove("over"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  element("drop").classList.remove("over");
  captionAll(event.dataTransfer.files);
});
listModels();
