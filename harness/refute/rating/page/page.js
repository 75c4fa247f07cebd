// The screens of the sitting that is open in this tab.
const SIDES = ["left", "right"];
// A blank between two pairs shows that the pair has changed, even if the next looks much the same.
const BLANK_MS = 200;
// The pictures are on show for this long before they take an answer, so a slow double tap answers only once.
const LOOK_MS = 600;
// Someone who walks away does not leave their answers open to the next person.
const IDLE_MS = 120_000;
const SESSION_KEY = `${PREFIX}session`;

// The open sitting's key, and when its rater last did anything. Each tab has its own.
let session = null;
// The index of the pair that can be answered now, if any.
let answerable = null;
// Counts changes of screen, so that a wait which outlasts its screen does nothing.
let turn = 0;
let retries = 0;

const wait = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const openSitting = () => session && read(session.key);

function setSession(key) {
  session = key && { key, active: Date.now() };
  try {
    sessionStorage.setItem(SESSION_KEY, JSON.stringify(session));
  } catch {
    // A reload then asks for the PIN.
  }
}

// Only a reload carries on. Whoever opens the page anew, even in this tab, may be someone else.
function sessionBeforeReload() {
  try {
    const reloaded = performance.getEntriesByType("navigation")[0].type === "reload";
    return reloaded ? JSON.parse(sessionStorage.getItem(SESSION_KEY)) : null;
  } catch {
    return null;
  }
}

function signIn(key) {
  setSession(key);
  render();
}

function signOut(rater) {
  setSession(null);
  showForm(rater);
}

function signOutIfIdle() {
  if (!session || Date.now() - session.active < IDLE_MS) return false;
  signOut(openSitting()?.rater);
  byId("idle").hidden = false;
  return true;
}

// Reads the sitting afresh, as another tab may have it open too.
function change(edit) {
  const sitting = openSitting();
  if (!sitting) return;
  edit(sitting);
  write(sitting.key, sitting);
  byId("forgetful").hidden = !unstored.size;
}

function show(screen) {
  const sitting = openSitting();
  turn += 1;
  answerable = null;
  for (const id of ["welcome", "rating", "done", "sent"]) byId(id).hidden = id !== screen;
  byId("account").hidden = !sitting || screen === "welcome";
  byId("name").textContent = sitting?.rater ?? "";
  byId("scripted").hidden = !(navigator.webdriver || sitting?.scripted);
  byId("forgetful").hidden = !unstored.size;
  byId("idle").hidden = byId("erased").hidden = true;
  byId("text").value = "";
  byId("fallback").open = false;
  for (const side of SIDES) byId(side).setAttribute("aria-pressed", false);
  // Focus that stayed on a picture would make the next pair look answered.
  byId(screen).querySelector("h1").focus();
}

// The second tap of a double tap must not press whatever has appeared under the finger.
async function showGuarded(screen) {
  show(screen);
  const shown = turn;
  byId(screen).setAttribute("aria-busy", true);
  await wait(BLANK_MS + LOOK_MS);
  if (shown === turn) byId(screen).setAttribute("aria-busy", false);
}

const canChoose = (sitting) => isBlind(sitting.seen) && !sitting.saved;

function render() {
  const sitting = openSitting();
  if (!sitting || !raterButtons.some((button) => button.value === sitting.rater)) return signOut();
  if (canChoose(sitting) && sitting.at < packet.pairs.length) return showPair(sitting);
  showGuarded("done");
  byId("spared").hidden = isBlind(sitting.seen);
  byId("return").hidden = byId("final").hidden = !canChoose(sitting);
  byId("was-saved").hidden = !sitting.saved;
  byId("text").value = currentVersion(sitting).text;
}

function setPairState(state) {
  byId("pair").dataset.state = state;
  byId("pair").setAttribute("aria-busy", state !== "ready");
  for (const side of SIDES) byId(side).setAttribute("aria-disabled", state !== "ready");
  byId("loading").hidden = state !== "loading";
  byId("broken").hidden = state !== "broken";
}

// Firefox remembers that a picture failed, so a retry asks for it under a new address.
const addresses = (at) => (packet.pairs[at] ?? []).map((file) => (retries ? `${file}?retry=${retries}` : file));

async function showPair({ at, sides, marked }) {
  show("rating");
  const shown = turn;
  byId("position").textContent = `${at + 1} of ${packet.pairs.length}`;
  document.querySelector("progress").value = sides.length;
  byId("seen-before").checked = marked.includes(at);
  byId("back").disabled = at === 0;
  byId("forward").disabled = at >= sides.length;
  setPairState("blank");
  const decoded = Promise.allSettled(SIDES.map((side, index) => {
    // A new element each time: on a reused one, Firefox's decode() succeeds for the previous picture.
    const image = Object.assign(new Image(), { alt: "", draggable: false, src: addresses(at)[index] });
    byId(side).querySelector("img").replaceWith(image);
    byId(side).setAttribute("aria-pressed", sides[at] === side);
    return image.decode();
  }));
  await wait(BLANK_MS);
  if (shown !== turn) return;
  setPairState("loading");
  const outcomes = await decoded;
  if (shown !== turn) return;
  if (outcomes.some((outcome) => outcome.status === "rejected")) return setPairState("broken");
  setPairState("shown");
  for (const next of addresses(at + 1)) new Image().src = next;
  await wait(LOOK_MS);
  if (shown !== turn) return;
  setPairState("ready");
  answerable = at;
}

function choose(side, event) {
  if (answerable === null) return;
  change((sitting) => {
    if (!canChoose(sitting)) return;
    sitting.scripted ||= Boolean(navigator.webdriver) || !event.isTrusted;
    sitting.sides[answerable] = side;
    sitting.at = answerable + 1;
  });
  render();
}

function step(by) {
  const sitting = openSitting();
  const at = sitting?.at + by;
  if (!sitting || !canChoose(sitting) || at < 0 || at > sitting.sides.length) return;
  write(sitting.key, { ...sitting, at });
  render();
}

function save() {
  change((sitting) => {
    finalise(sitting);
    sitting.saved.file ??= unusedFileName(sitting.rater);
  });
  const { rater, saved } = openSitting();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([saved.text], { type: "application/json" }));
  link.download = byId("saved").textContent = saved.file;
  link.click();
  byId("replaces").hidden = !saved.revision;
  byId("reopen").value = rater;
  setSession(null);
  showGuarded("sent");
}

const onClick = (id, act) => byId(id).addEventListener("click", act);
for (const side of SIDES) onClick(side, (event) => choose(side, event));
for (const id of ["back", "return"]) onClick(id, () => step(-1));
for (const id of ["sign-out", "switch"]) onClick(id, () => signOut());
onClick("forward", () => step(1));
onClick("retry", () => {
  retries += 1;
  render();
});
onClick("save", save);
onClick("reopen", () => signOut(byId("reopen").value));
onClick("edit", () => showForm(openSitting().rater, "edit"));

byId("seen-before").addEventListener("change", ({ target }) => change((sitting) => {
  if (!canChoose(sitting)) return;
  sitting.marked = sitting.marked.filter((at) => at !== sitting.at).concat(target.checked ? [sitting.at] : []);
}));

byId("text").addEventListener("focus", ({ target }) => target.select());
for (const type of ["copy", "dragstart"]) {
  byId("text").addEventListener(type, () => {
    change(finalise);
    byId("return").hidden = true;
  });
}

document.addEventListener("keydown", (event) => {
  if (!session || !form.hidden || event.ctrlKey || event.metaKey || event.altKey) return;
  const anywhere = { b: () => step(-1), backspace: () => step(-1) };
  const onPair = {
    arrowleft: () => choose("left", event),
    arrowright: () => choose("right", event),
    s: () => byId("seen-before").click(),
    f: () => step(1),
  };
  const act = { ...anywhere, ...(byId("rating").hidden ? {} : onPair) }[event.key.toLowerCase()];
  // A key that is held down acts once. That includes Enter on a picture.
  if (act || event.repeat) event.preventDefault();
  if (act && !event.repeat) act();
});

// Timers stop while a computer sleeps, so input checks the time too, before any other listener acts on it.
for (const type of ["click", "keydown"]) {
  addEventListener(type, (event) => {
    if (signOutIfIdle()) event.stopPropagation();
    else if (session) setSession(session.key);
  }, { capture: true });
}
setInterval(signOutIfIdle, 1000);
addEventListener("pageshow", (event) => event.persisted && signOut());

// A busy Chromium gives a page an empty localStorage, which keeps nothing, if it is read or listened to too early.
// It is safe once the browser's main process has answered any request, such as this one.
Promise.allSettled([navigator.storage?.persisted()]).then(() => {
  addEventListener("storage", ({ key }) => {
    if (session && (key === null || key === PREFIX + session.key)) render();
  });
  importOlderProgress();
  session = sessionBeforeReload();
  if (!signOutIfIdle()) render();
});
