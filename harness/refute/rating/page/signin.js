// The form that starts a sitting ("new"), opens one again ("resume"), or corrects or erases the open one ("edit").
const form = byId("welcome");
const seenBoxes = [...form.querySelectorAll("[name=seen]")];
const raterButtons = [...form.querySelectorAll("[name=rater]")];
const pickedRater = () => raterButtons.find((button) => button.checked)?.value;

function showForm(rater, mode) {
  form.reset();
  for (const button of raterButtons) button.checked ||= button.value === rater;
  byId("erasing").open = false;
  setMode(mode);
  show("welcome");
}

function setMode(mode = sittingsOf(pickedRater()).length ? "resume" : "new") {
  const changed = mode !== form.dataset.mode;
  form.dataset.mode = mode;
  for (const part of form.querySelectorAll("[data-modes]")) part.hidden = !part.dataset.modes.includes(mode);
  if (changed) byId("pin").value = "";
  // A program that drives the browser need not choose one.
  if (mode === "new" && navigator.webdriver) byId("pin").value ||= "0000";
  byId("wrong-pin").hidden = true;
  byId("no-pin").hidden = mode !== "resume" || !sittingsOf(pickedRater()).some(({ pin }) => pin === null);
  const fixed = alreadyDeclared(openSitting(), pickedRater());
  for (const box of seenBoxes) {
    box.checked = fixed.includes(box.value) || (box.checked && !box.disabled);
    box.disabled = fixed.includes(box.value);
  }
  const anyFixed = seenBoxes.some((box) => box.disabled);
  byId("declared").hidden = !anyFixed;
  form.elements.nothing.disabled = anyFixed;
  form.elements.nothing.checked = (form.elements.nothing.checked || mode === "edit") && !ticked().length;
  requireDeclaration();
}

const ticked = () => seenBoxes.filter((box) => box.checked).map((box) => box.value);

function requireDeclaration() {
  const declared = form.dataset.mode === "resume" || form.elements.nothing.checked || ticked().length;
  form.elements.nothing.setCustomValidity(declared ? "" : "Tick what you have seen, or “Nothing”.");
}

// The sitting that the PIN in the form opens, if any.
function unlock(sittings) {
  const pin = byId("pin").value;
  const found = sittings.find((one) => one.pin === pin) ?? sittings.find((one) => one.pin === null);
  byId("wrong-pin").hidden = Boolean(found);
  if (found) return { ...found, pin };
  byId("pin").focus();
  byId("pin").select();
}

form.addEventListener("change", ({ target }) => {
  if (target.name === "rater") return setMode(form.dataset.mode === "edit" ? "edit" : undefined);
  if (target.name === "seen") form.elements.nothing.checked = false;
  if (target.name === "nothing") for (const box of seenBoxes) box.checked = false;
  requireDeclaration();
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const { mode } = form.dataset;
  const rater = pickedRater();
  const candidates = mode === "edit" ? [openSitting()] : sittingsOf(rater);
  const sitting = mode === "new" ? newSitting(byId("pin").value) : unlock(candidates);
  if (!sitting) return;
  declare(sitting, rater, mode === "resume" ? [] : ticked());
  // The next person must find neither the PIN nor the ticks.
  form.reset();
  signIn(sitting.key);
});

byId("afresh").addEventListener("click", () => {
  setMode("new");
  byId("declaration").querySelector("input:enabled")?.focus();
});

byId("cancel").addEventListener("click", () => {
  form.reset();
  render();
});

byId("erase").addEventListener("click", () => {
  const sitting = unlock([openSitting()]);
  if (!sitting) return;
  write(sitting.key, null);
  signOut();
  byId("erased").hidden = false;
});
