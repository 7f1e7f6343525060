// The check: captions in a random order, and the bound that the answers give. The bound is that of
// models/metrics/error_rates.py, which explains it.

const draws = (check?.captions ?? []).map(([id, , , , confidence]) => ({ id, confidence, entry: byId.get(id) }));
const drawsOf = (group) => draws.filter(({ confidence }) => confidence >= groups[group][0]);
const groupName = ([, share]) => share === 1 ? "all captions" : `the most confident ${percent(share)}`;
const thousands = (number) => number.toLocaleString("en");

// Whether its caption is wrong: anything but approving it says so. Undefined if there is no answer.
const answerOf = (entry) => entry && verdictOf(entry) && verdictOf(entry) !== "approved";
const answers = () => draws.filter(({ entry }) => answerOf(entry) !== undefined).map(({ id, entry }) => [id, answerOf(entry) ? "wrong" : "right"]);

// Up to the first that the page lacks.
function toCheck(group) {
  const found = drawsOf(group).map(({ entry }) => entry);
  return found.includes(undefined) ? found.slice(0, found.indexOf(undefined)) : found;
}

const logFactorials = [0];
for (let n = 1; n <= Math.max(draws.length, rules.planned); n++) logFactorials.push(logFactorials[n - 1] + Math.log(n));
const logFalling = (from, steps) => steps > from ? -Infinity : logFactorials[from] - logFactorials[from - steps];
const logWays = (size, total, wrong, right) => logFalling(total, wrong) + logFalling(size - total, right);

function mostAtAnyStop(size, wrong, right) {
  for (let total = size - right; ; total--) {
    let evidence = 0;
    for (let tenths = 0; tenths < rules.tenths; tenths++) {
      evidence += Math.exp(logWays(size, Math.floor(total * tenths / 10), wrong, right) - logWays(size, total, wrong, right));
    }
    if (evidence / rules.tenths < 1 / rules.group_risk) return total;
  }
}

function mostAsPlanned(size, wrong) {
  const { planned } = rules;
  for (let total = wrong + 1; ; total++) {
    let chance = 0;
    for (let fewer = 0; fewer <= wrong && total <= size; fewer++) {
      const orders = logFalling(planned, fewer) - logFactorials[fewer] - logFalling(size, planned);
      chance += Math.exp(orders + logWays(size, total, fewer, planned - fewer));
    }
    if (chance <= rules.planned_risk) return total - 1;
  }
}

function figuresOf(group) {
  const all = drawsOf(group).map(({ entry }) => answerOf(entry)), size = all.length;
  const drawn = all.includes(undefined) ? all.indexOf(undefined) : size;
  const wrongAmong = (first) => all.slice(0, first).filter(Boolean).length;
  const wrong = wrongAmong(drawn), found = wrongAmong(size), unread = all.filter((answer) => answer === undefined).length;
  let most = mostAtAnyStop(size, wrong, drawn - wrong);
  if (group === 0 && drawn >= rules.planned) {
    const planned = mostAsPlanned(size, wrongAmong(rules.planned));
    if (planned * drawn >= wrong * size) most = Math.min(most, planned);
  }
  const mostWrong = Math.min(unread, most >= found ? most - found : size);
  return { drawn, wrong, unread, atMost: `${Math.ceil(1000 * mostWrong / Math.max(unread, 1)) / 10}%` };
}

// Gives the short form, for the bar.
function showFinding() {
  const { drawn, wrong, unread, atMost } = figuresOf(place.group), last = byKey.get(actions.done.at(-1)?.[0][0]);
  const isSkipped = shown.indexOf(last) > drawn && last.key !== place.reviewedLast;
  const said = [drawn ? `${wrong} of ${drawn} had an error.` : "Nothing is checked yet."];
  if (drawn && unread) said.push(`At most ${atMost} of the other ${thousands(unread)} have an error (95% sure).`);
  if (place.group === 0 && drawn < rules.planned && rules.planned <= draws.length / 2) said.push(`Aim for ${rules.planned}.`);
  element("finding").textContent = said.join(" ");
  element("gap").hidden = !isSkipped;
  element("gap").firstElementChild.textContent = `Draw ${drawn + 1} has no answer, so those after it do not count yet.`;
  element("gap").lastElementChild.onclick = () => goTo(shown[drawn]);
  return `${drawn} checked${isSkipped ? `, draw ${drawn + 1} skipped` : drawn && unread ? `, at most ${atMost} wrong` : ""}`;
}
