// The entry point: top-level rendering, event handlers and initialization.

const UNIT_SYSTEMS = Object.keys(MODEL.page.target_units);

function renderResults() {
  specifiedField.showMessage(specifiedField.error, "error");
  const specified = specifiedField.error ? null : specifiedField.value;
  const results = alignForComparison(mixes.slice(0, view.mixCount).map(evaluateMix));
  const validResults = results.filter(({ errors }) => !errors);
  const summaryBar = getElement("summary-bar");
  getElement("cards").replaceChildren();
  summaryBar.replaceChildren();
  for (const result of results) renderMixResult(result, specified);
  renderDifference(validResults);
  renderChart(validResults, specified);
  // The bar's height depends on its warnings, and the page's bottom padding must match it.
  document.documentElement.style.setProperty("--bar-height", `${summaryBar.offsetHeight}px`);
  renderPrintHeading();
}

function renderPrintHeading() {
  getElement("printed").textContent = formatDateTime(new Date());
  getElement("printed-batch").textContent = getElement("batch").value.trim() || "_".repeat(24);
}

/** Render everything that depends on `view`: the buttons, hints, fields and results. */
function renderPage() {
  for (const system of UNIT_SYSTEMS) {
    getElement(system).ariaPressed = String(system === view.unitSystem);
  }
  const isComparing = view.mixCount > 1;
  document.body.classList.toggle("comparing", isComparing);
  getElement("compare").ariaPressed = String(isComparing);
  for (const renderHint of hintRenderers) renderHint();
  for (const field of ALL_FIELDS) field.render();
  renderResults();
}

function copyMixAToB() {
  const [mixA, mixB] = mixes;
  mixB.inputFields.forEach((field, index) => field.setState(mixA.inputFields[index].getState()));
  view.isExample[1] = view.isExample[0];
  renderResults();
}

function renderMaterialTable() {
  getElement("materials").hidden = !MASS_BALANCE.yield_range;
  for (const { input, gravity, carbon, source } of MATERIALS) {
    const row = appendElement(getElement("material-rows"), "tr");
    for (const cell of [INPUT_LABELS[input], gravity, carbon, carbon === null ? "" : source]) {
      appendElement(row, "td", { textContent: cell ?? "not known" });
    }
  }
}

for (const system of UNIT_SYSTEMS) {
  getElement(system).onclick = () => {
    view.unitSystem = system;
    renderPage();
  };
}
getElement("compare").onclick = () => {
  view.mixCount = view.mixCount === 1 ? 2 : 1;
  // Mix B starts as a copy of mix A, and then keeps its values while it is hidden.
  if (!view.hasCompared) copyMixAToB();
  view.hasCompared = true;
  renderPage();
};
getElement("copy").onclick = copyMixAToB;
getElement("print").onclick = () => window.print();
getElement("batch").oninput = renderPrintHeading;
getElement("reset").onclick = () => {
  if (!confirm("Clear this mix and its results, and go back to the example?")) return;
  setPageState(INITIAL_STATE);
  getElement("restored").hidden = true;
  renderPage();
};
addEventListener("beforeprint", renderPrintHeading);
addEventListener("resize", renderResults);
// These events bubble to the window after the control's handler has run.
for (const type of ["input", "change", "click", "pointerup"]) addEventListener(type, savePageState);

renderMaterialTable();
mixes.forEach(updateDerivedFields);
const INITIAL_STATE = getPageState();
restorePageState(INITIAL_STATE);
renderPage();
