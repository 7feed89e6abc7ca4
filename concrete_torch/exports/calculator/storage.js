// Persistence of the form across reloads, in the browser's storage under a key for this model.

const STORAGE_KEY = `concrete-calculator-${MODEL.origin.hash}`;
// The stored state lists the fields in this order.
const ALL_FIELDS = [specifiedField, directionField, ...mixes.flatMap(listFields)].filter(Boolean);

// In order of precedence: the per-tab stores come first. A browser may deny a local file any store.
const STORES = [
  {
    read: () => sessionStorage.getItem(STORAGE_KEY),
    write: (json) => sessionStorage.setItem(STORAGE_KEY, json),
  },
  {
    read: () => history.state?.[STORAGE_KEY],
    write: (json) => history.replaceState({ [STORAGE_KEY]: json }, ""),
  },
  {
    read: () => localStorage.getItem(STORAGE_KEY),
    write: (json) => localStorage.setItem(STORAGE_KEY, json),
  },
];

const formatDateTime = (date) =>
  date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** The keys are the stored format, which a later export of the same model must be able to read. */
function getPageState() {
  const { unitSystem, mixCount, hasCompared, isExample } = view;
  return {
    view: { system: unitSystem, mixes: mixCount, hasCompared, isExample: [...isExample] },
    fields: ALL_FIELDS.map((field) => field.getState()),
    batch: getElement("batch").value,
  };
}

function setPageState(state) {
  const { system: unitSystem, mixes: mixCount, hasCompared, isExample } = state.view;
  Object.assign(view, { unitSystem, mixCount, hasCompared, isExample: [...isExample] });
  ALL_FIELDS.forEach((field, index) => field.setState(state.fields[index]));
  getElement("batch").value = state.batch;
}

function savePageState() {
  const json = JSON.stringify({ ...getPageState(), savedAt: Date.now() });
  for (const store of STORES) {
    try {
      store.write(json);
    } catch {
      // This store is denied or full. The others may still be writable.
    }
  }
}

/** Load the first readable state. After a corrupt one, the page is reset to `initialState`. */
function restorePageState(initialState) {
  for (const store of STORES) {
    try {
      const state = JSON.parse(store.read() ?? "null");
      if (!state) continue;
      setPageState(state);
      const savedAt = formatDateTime(new Date(state.savedAt));
      getElement("restored").textContent = `Opened with the mix that you left on ${savedAt}.`;
      getElement("restored").hidden = view.isExample[0];
      return;
    } catch {
      setPageState(initialState);
    }
  }
}
