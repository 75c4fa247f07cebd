// What the browser keeps. A sitting is one person's answers, and opens only with the PIN that they chose.
// Each has a storage key of its own, so two tabs never write over each other's.
const PREFIX = `refute-rating-2-${packet.id}/`;
// What localStorage refused to take.
const unstored = new Map();

function read(key) {
  try {
    return JSON.parse(unstored.get(key) ?? localStorage.getItem(PREFIX + key));
  } catch {
    return null;
  }
}

function write(key, value) {
  try {
    if (value === null) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, JSON.stringify(value));
    unstored.delete(key);
  } catch {
    unstored.set(key, JSON.stringify(value));
  }
}

function storedKeys() {
  try {
    return Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
  } catch {
    return [];
  }
}

const union = (...lists) => [...new Set(lists.flat())];
const isBlind = (seen) => !seen.some((one) => packet.unblinding.includes(one));
const isComplete = (sitting) => sitting.sides.length === packet.pairs.length;

// Newest first. A name can have several: after a forgotten PIN, or when someone picked it by mistake.
function sittingsOf(rater) {
  return union(storedKeys(), [...unstored.keys()])
    .filter((key) => key.startsWith("sitting/"))
    .map(read)
    .filter((sitting) => sitting?.rater === rater)
    .sort((a, b) => b.started_at.localeCompare(a.started_at));
}

function newSitting(pin) {
  return {
    key: `sitting/${crypto.getRandomValues(new Uint32Array(2)).join("-")}`,
    pin,
    scripted: Boolean(navigator.webdriver),
    seen: [],
    started_at: new Date().toISOString(),
    // The side chosen for each pair so far, the pairs marked as seen elsewhere, and the pair on show.
    sides: [],
    marked: [],
    at: 0,
    // The last version that was saved or copied. From then on, the choices are final.
    saved: null,
  };
}

// Kept by name, apart from any sitting, so that no erasing, moving or starting again removes a declaration.
const declaredAs = (rater) => read(`declared/${rater}`) ?? [];

// What a sitting under this name has to declare.
function alreadyDeclared(sitting, rater) {
  return union(sitting?.seen ?? [], sitting?.rater === rater ? [] : declaredAs(rater));
}

function declare(sitting, rater, seen) {
  const declared = union(alreadyDeclared(sitting, rater), seen);
  write(`declared/${rater}`, union(declaredAs(rater), declared.filter((one) => one !== packet.when_disputed)));
  write(sitting.key, { ...sitting, rater, seen: declared });
}

// The answers file's text. A correction of the name or the declaration after saving gets the next revision.
function currentVersion(sitting) {
  const { rater, scripted, started_at, saved } = sitting;
  // A later sitting under this name may be someone else's, so its declaration is reported and excludes nobody.
  const disputed = isBlind(sitting.seen) && !isBlind(declaredAs(rater));
  const seen = union(sitting.seen, disputed ? [packet.when_disputed] : []);
  const choices = (isComplete(sitting) ? sitting.sides : []).map((side, at) => (
    { pair: at + 1, side, seen_before: sitting.marked.includes(at) }
  ));
  const text = (revision) => JSON.stringify(
    { format: 1, packet: packet.id, rater, scripted, seen, started_at, choices, revision: revision || undefined },
  );
  if (saved && saved.text === text(saved.revision)) return saved;
  const revision = saved ? saved.revision + 1 : 0;
  return { text: text(revision), revision, seen };
}

function finalise(sitting) {
  sitting.saved = currentVersion(sitting);
  sitting.seen = sitting.saved.seen;
}

// A browser renames a download whose name is taken, and the page would then point to the older file.
function unusedFileName(rater) {
  const stem = `answers-${rater.replace(/[^\p{L}\p{N}]+/gu, "_").slice(0, 60)}`;
  const key = `files/${stem.toLowerCase()}`;
  const count = (read(key) ?? 0) + 1;
  write(key, count);
  return `${stem}${count > 1 ? `-${count}` : ""}.json`;
}

// Pages from before there were PINs kept all sittings under one key. The first PIN entered for one becomes its own.
function importOlderProgress() {
  const key = `refute-rating-1-${packet.id}`;
  try {
    for (const { rater, seen, choices, ...kept } of JSON.parse(localStorage.getItem(key))?.sittings ?? []) {
      const sides = choices.map((choice) => choice.side);
      const marked = choices.filter((choice) => choice.seen_before).map((choice) => choice.pair - 1);
      declare({ ...newSitting(null), ...kept, sides, marked }, rater, seen);
    }
    if (!unstored.size) localStorage.removeItem(key);
  } catch {
    // Storage is blocked, so there is nothing to import.
  }
}
