// Finding, striking out and replacing whole words. In a script without spaces, any run of characters is one.

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}ー]/u;
const LETTER = `(?:(?!${UNSPACED.source})[\\p{L}\\p{M}\\p{N}])`;
const isLetter = (character) => new RegExp(LETTER, "u").test(character ?? "");
const literally = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/['’]/g, "['’]");
const folded = (text) => text.normalize("NFD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

// "men" is in neither "Women" nor "Menswear", and "shirt" is not in "T-shirt".
function whole(phrase, ending = "") {
  const characters = [...phrase];
  const before = isLetter(characters[0]) ? `(?<!${LETTER}-?)` : "", after = isLetter(characters.at(-1)) ? `(?!-?${LETTER})` : "";
  return new RegExp(before + literally(phrase) + after + ending, "giu");
}

// A search finds the words that begin so. A number may be any part of an id.
const beginning = (word) => new RegExp((/^\p{L}/u.test(word) && isLetter([...word][0]) ? `(?<!(?!\\p{N})${LETTER})` : "") + literally(word), "u");

// Without the spaces and marks that only the missing words needed. A sentence still opens with a capital.
function without(text, phrases) {
  let rest = phrases.reduce((left, phrase) => left.replace(whole(phrase, "(?:['’]s\\b)?"), "\0"), text);
  if (rest === text) return text;
  rest = rest.replace(/\0(?:[\s,，、]*\0)+/g, "\0");
  if (/^\P{L}*\p{Lu}/u.test(text)) rest = rest.replace(/(^|[.!?] )\0[\s,]*(\p{Ll})(?!\p{Lu})/gu, (_, stop, first) => stop + first.toUpperCase());
  rest = rest.replace(/(^|[.!?。] ?)\0\s*[.!?。,，、]/g, "$1").replace(/[\s,，、]*\0\s*(?=[.!?。,，、]|$)/g, "");
  return /[\p{L}\p{N}]/u.test(rest) ? tidy(rest.replace(/\(\0\)|\0/g, "")) : "";
}

const replaced = (text, phrase, instead) => instead ? text.replace(whole(phrase), () => instead) : without(text, [phrase]);
