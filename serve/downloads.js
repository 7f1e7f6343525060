// All the captions as one file: a CSV like that of `uncap caption`, or a zip with a .txt file for each picture.

const bytes = (text) => new TextEncoder().encode(text);

// A spreadsheet would run some cells as formulas.
const cell = (text) => `"${String(text ?? "").replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;

export function csv(items) {
  const rows = items.map(({ file, model, result, failure }) => [
    file.name, result?.caption, result?.status ?? (failure ? "failed" : "waiting"), result?.reason ?? failure,
    result?.confidence, model,
  ].map(cell).join(","));
  // Without the mark, Excel garbles accents.
  return new Blob(["\ufeff", ["image_id,caption,status,reason,confidence,model", ...rows, ""].join("\r\n")], { type: "text/csv" });
}

function crc32(data) {
  let sum = ~0;
  for (const byte of data) {
    sum ^= byte;
    for (let bit = 0; bit < 8; bit++) sum = (sum >>> 1) ^ (sum & 1 ? 0xedb88320 : 0);
  }
  return ~sum;
}

// Little-endian numbers, each after its width in bytes.
const packed = (...fields) => new Uint8Array(
  fields.flatMap(([width, value]) => Array.from({ length: width }, (_, place) => value >>> (8 * place))),
);

function zip(files) {
  const members = [], index = [], now = new Date();
  const date = ((now.getFullYear() - 1980) << 9) | ((now.getMonth() + 1) << 5) | now.getDate();
  let offset = 0;
  for (const [name, data] of [...files].map((file) => file.map(bytes))) {
    // Version, the flag for UTF-8 names, no compression, time, date, checksum, sizes, and the lengths of name and extra.
    const facts = packed(
      [2, 20], [2, 0x800], [2, 0], [2, 0], [2, date], [4, crc32(data)], [4, data.length], [4, data.length],
      [2, name.length], [2, 0],
    );
    members.push(packed([4, 0x04034b50]), facts, name, data);
    index.push(packed([4, 0x02014b50], [2, 20]), facts, packed([2, 0], [4, 0], [4, 0], [4, offset]), name);
    offset += 30 + name.length + data.length;
  }
  const size = new Blob(index).size;
  const end = packed([4, 0x06054b50], [4, 0], [2, files.size], [2, files.size], [4, size], [4, offset], [2, 0]);
  return new Blob([...members, ...index, end], { type: "application/zip" });
}

export function sidecars(items) {
  const files = new Map(), taken = new Set();
  for (const { file, result } of items.filter((item) => item.result?.status === "ok")) {
    const stem = file.name.replace(/(?<=.)\.[^.]*$/, "").replace(/[/\\]/g, "_");
    let name = `${stem}.txt`;
    for (let copy = 2; taken.has(name.toLowerCase()); copy++) name = `${stem} (${copy}).txt`;
    taken.add(name.toLowerCase());
    files.set(name, `${result.caption}\n`);
  }
  return zip(files);
}

export function download(name, blob) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
