// Keeps the pictures and their captions in the browser, so that they outlast a reload.

const settled = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

let opening;

async function begin(mode) {
  opening ??= settled(Object.assign(indexedDB.open("uncap", 1), {
    onupgradeneeded: ({ target }) => target.result.createObjectStore("pictures", { keyPath: "id" }),
  }));
  return (await opening).transaction("pictures", mode).objectStore("pictures");
}

// A full disk shows only when the transaction ends.
async function change(work) {
  const store = await begin("readwrite");
  work(store);
  await new Promise((resolve, reject) => Object.assign(store.transaction, { oncomplete: resolve, onabort: reject }));
}

export const recall = async () => settled((await begin("readonly")).getAll());
export const keep = ({ id, file, preview, known, model, result }) => change((store) => {
  store.put({ id, file, preview, known, model, result });
});
export const forget = (items) => change((store) => items.forEach(({ id }) => store.delete(id)));
