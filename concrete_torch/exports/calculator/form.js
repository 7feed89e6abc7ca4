// Construction of the form. Names from the user's table enter the page only through `textContent`.

const getElement = (id) => document.getElementById(id);
const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const MIX_NAMES = ["A", "B"];
const TARGET_FORMAT = new QuantityFormat(MODEL.page.target_units, MODEL.page.target_span);
const CONTENT_FORMAT = new QuantityFormat(MODEL.page.content_units, 100);
const INPUT_FORMATS = MODEL.inputs.map(
  ({ low, high }, k) => new QuantityFormat(MODEL.page.units[k], high - low || Math.abs(high)),
);
const AGE_FORMAT = INPUT_FORMATS[AGE_INDEX];
const INPUT_LABELS = MODEL.page.labels.map(capitalize);

// Callbacks that re-render the hints after a change of unit system.
const hintRenderers = [];

/** Append a form row with a label and a hint. `getHint` is called for each unit system. */
function appendRow(sectionId, label, getHint, className) {
  const row = appendElement(getElement(sectionId), "div", { className });
  const heading = appendElement(row, "div", { className: "name" });
  appendElement(heading, "span", { textContent: label });
  const hint = appendElement(heading, "small");
  hintRenderers.push(() => (hint.textContent = getHint()));
  return row;
}

/** Append a row that applies to both mixes. Returns its one cell. */
const appendSharedRow = (sectionId, label, getHint) =>
  appendElement(appendRow(sectionId, label, getHint, "row shared"), "div", { className: "cell" });

/** Append a row with a cell for each mix. Returns the cells. */
function appendPerMixRow(sectionId, label, getHint) {
  const row = appendRow(sectionId, label, getHint, "row");
  return MIX_NAMES.map((mixName) => appendElement(row, "div", { className: `cell ${mixName}` }));
}

const isDerivedInput = (index) => MASS_BALANCE.derived.some(({ input }) => input === index);

function formatInputHint(index) {
  const { categories, low, high } = MODEL.inputs[index];
  if (categories.length) return "";
  const quantity = INPUT_FORMATS[index];
  const range = `tested ${quantity.formatCompact(low)} to ${quantity.formatCompact(high)}`;
  const parts = [quantity.unit, range, isDerivedInput(index) && "follows the materials"];
  return parts.filter(Boolean).join(" · ");
}

/** Create the field for input `index`, set to the example's value. */
function createInputField(cell, index, fieldOptions) {
  const input = MODEL.inputs[index];
  const quantity = INPUT_FORMATS[index];
  const options = { ...fieldOptions, label: INPUT_LABELS[index] };
  if (input.categories.length) {
    return new SelectField(cell, { ...options, choices: input.categories, value: input.typical });
  }
  return new NumberField(cell, {
    ...options,
    quantity,
    value: quantity.toModelUnit(Number(quantity.formatCompact(input.typical, 1))),
    emptyValue: input.blank_is_a_guess ? undefined : input.fill,
    validRange: input.possible,
    trainingRange: [input.low, input.high],
    hasSlider: index !== AGE_INDEX && !isDerivedInput(index),
    isReadOnly: isDerivedInput(index),
  });
}

/** Append the row for input `index`. Returns its field for each mix; the mixes share the age. */
function appendInputFields(index) {
  const getHint = () => formatInputHint(index);
  if (index === AGE_INDEX) {
    const cell = appendSharedRow("test", INPUT_LABELS[index], getHint);
    const field = createInputField(cell, index, { id: `input-${index}`, onChange: renderResults });
    return MIX_NAMES.map(() => field);
  }
  return appendPerMixRow("inputs", INPUT_LABELS[index], getHint).map((cell, mixIndex) =>
    createInputField(cell, index, {
      id: `input-${index}-${MIX_NAMES[mixIndex]}`,
      mixName: MIX_NAMES[mixIndex],
      onChange() {
        if (MATERIALS.some(({ input }) => input === index)) updateDerivedFields(mixes[mixIndex]);
        view.isExample[mixIndex] = false;
        renderResults();
      },
    }),
  );
}

/** Create an optional field for a value of the target. */
const createTargetField = (cell, options) =>
  new NumberField(cell, {
    ...options,
    quantity: TARGET_FORMAT,
    value: null,
    emptyValue: null,
    validRange: MODEL.specified.possible,
    onChange: renderResults,
  });

/** Append the rows for an early test. Returns `[ageField, resultField]` for each mix. */
function appendEarlyTestFields() {
  const ageCells = appendPerMixRow("early-test", "Age at that test", () => AGE_FORMAT.unit);
  const resultCells = appendPerMixRow("early-test", "Result", () => TARGET_FORMAT.unit);
  return MIX_NAMES.map((mixName, mixIndex) => [
    new NumberField(ageCells[mixIndex], {
      id: `early-age-${mixName}`,
      label: "Early age",
      mixName,
      quantity: AGE_FORMAT,
      value: MODEL.forecast.usual_age,
      emptyValue: null,
      validRange: [0, null],
      onChange: renderResults,
    }),
    createTargetField(resultCells[mixIndex], {
      id: `early-result-${mixName}`,
      label: "Early result",
      mixName,
    }),
  ]);
}

/** Build the fields of both mixes. Each mix is `{name, inputFields, earlyTestFields}`. */
function buildMixFields() {
  const fieldsByInput = MODEL.inputs.map((_, index) => appendInputFields(index));
  const earlyTestFields = MODEL.forecast && appendEarlyTestFields();
  return MIX_NAMES.map((name, mixIndex) => ({
    name,
    inputFields: fieldsByInput.map((fields) => fields[mixIndex]),
    earlyTestFields: earlyTestFields?.[mixIndex] ?? [],
  }));
}

const mixes = buildMixFields();
const specifiedField = createTargetField(
  appendSharedRow("test", "Specified", () => TARGET_FORMAT.unit),
  { id: "specified", label: "Specified" },
);
// A specified strength is always a minimum, so it has no such field.
const directionField = MODEL.specified.is_strength
  ? null
  : new SelectField(
      appendSharedRow("test", "A test must give", () => ""),
      {
        id: "direction",
        label: "A test must give",
        choices: ["at least that", "at most that"],
        value: Number(MODEL.specified.is_most),
        onChange: renderResults,
      },
    );
const isSpecifiedMaximum = () => directionField?.value === 1;

const listFields = (mix) => [...mix.inputFields, ...mix.earlyTestFields];
const readRow = (mix) => mix.inputFields.map((field) => field.value);

/** Recompute the derived inputs of `mix`, unless one of its materials is invalid. */
function updateDerivedFields(mix) {
  if (MATERIALS.some(({ input }) => mix.inputFields[input].error)) return;
  const row = readRow(mix);
  updateDerivedInputs(row);
  for (const { input } of MASS_BALANCE.derived) mix.inputFields[input].setValue(row[input]);
}
