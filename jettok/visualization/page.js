// Shows one jet's <template> at a time, and highlights the elements whose data-key the selected decay lists.
const main = document.querySelector("main");
const menu = document.querySelector("select");
const selectionStatus = document.querySelector("[role=status]");
const templates = document.querySelectorAll("template");

function selectDecay(button) {
  const keys = new Set(button?.dataset.keys.split(" "));
  main.classList.toggle("has-selection", Boolean(button));
  for (const element of main.querySelectorAll("[data-key]")) {
    element.classList.toggle("highlighted", keys.has(element.dataset.key));
  }
  for (const other of main.querySelectorAll("button")) other.ariaPressed = String(other === button);
  const summary = button ? [button.querySelector(".name").cloneNode(true), button.dataset.summary] : [];
  selectionStatus.replaceChildren(...summary);
}

function showJet(index) {
  if (!templates[index]) return;
  menu.selectedIndex = index;
  main.replaceChildren(templates[index].content.cloneNode(true));
  selectDecay(null);
}

function stepDecay(step) {
  const buttons = [...main.querySelectorAll("button")];
  const index = buttons.indexOf(document.activeElement);
  const button = index < 0 ? buttons[0] : buttons[index + step];
  if (!button) return;
  button.focus();
  selectDecay(button);
}

const KEY_ACTIONS = {
  ArrowLeft: () => showJet(menu.selectedIndex - 1),
  ArrowRight: () => showJet(menu.selectedIndex + 1),
  ArrowUp: () => stepDecay(-1),
  ArrowDown: () => stepDecay(1),
  Escape: () => selectDecay(null),
};

document.addEventListener("keydown", (event) => {
  const hasModifier = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (hasModifier || event.target === menu || !(event.key in KEY_ACTIONS)) return;
  event.preventDefault();
  KEY_ACTIONS[event.key]();
});
main.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button) selectDecay(button.ariaPressed === "true" ? null : button);
});
document.querySelector("#previous").addEventListener("click", KEY_ACTIONS.ArrowLeft);
document.querySelector("#next").addEventListener("click", KEY_ACTIONS.ArrowRight);
menu.addEventListener("change", () => showJet(menu.selectedIndex));
showJet(0);
