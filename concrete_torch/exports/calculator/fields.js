// Input fields. Each stores its value in the model's unit, so switching unit systems loses nothing.

const view = {
  unitSystem: MODEL.page.system,
  mixCount: 1,
  hasCompared: false,
  // For each mix, whether it still has the example's values.
  isExample: [true, true],
};

function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

/** Converts one quantity between the model's unit and the display unit, and formats it. */
class QuantityFormat {
  /**
   * `conversions` maps each unit system to `{unit, factor, offset}`. `span` is the width of the
   * quantity's typical range in the model's unit, and sets the rounding.
   */
  constructor(conversions, span) {
    Object.assign(this, { conversions, span });
  }

  get conversion() {
    return this.conversions[view.unitSystem];
  }

  get unit() {
    return this.conversion.unit;
  }

  /** A slider's step, in the display unit. */
  get step() {
    return 10 ** Math.floor(Math.log10((this.span * this.conversion.factor) / 60 || 1));
  }

  toDisplayUnit(value) {
    return value * this.conversion.factor + this.conversion.offset;
  }

  toModelUnit(displayValue) {
    return (displayValue - this.conversion.offset) / this.conversion.factor;
  }

  /** Format `value` in the display unit, with the decimals of `step` plus `extraDecimals`. */
  formatFixed(value, extraDecimals = 0) {
    const decimals = clamp(extraDecimals - Math.round(Math.log10(this.step)), 0, 12);
    return this.toDisplayUnit(value).toFixed(decimals);
  }

  /** As `formatFixed`, without trailing zeros. */
  formatCompact(value, extraDecimals = 0) {
    return String(Number(this.formatFixed(value, extraDecimals)));
  }

  formatWithUnit(value) {
    return `${this.formatCompact(value, 1)}\u00a0${this.unit}`.trim();
  }
}

/** The accessible name of a field, which includes its mix if it belongs to one. */
const getAriaLabel = ({ label, mixName }) => (mixName ? `${label}, mix ${mixName}` : label);

/** A text box for a number, with a message below it and optionally a slider. */
class NumberField {
  /**
   * `emptyValue` is the value of an empty field; if it is undefined, the field is required.
   * `validRange` and `trainingRange` are `[min, max]`, with null for no bound.
   */
  constructor(parent, options) {
    const { id, label, quantity, emptyValue, validRange, trainingRange, onChange } = options;
    Object.assign(this, { label, quantity, emptyValue, validRange, trainingRange });
    this.input = appendElement(parent, "input", {
      id,
      type: "text",
      autocomplete: "off",
      readOnly: Boolean(options.isReadOnly),
      ariaLabel: getAriaLabel(options),
    });
    // A phone's numeric keypad may have no minus sign.
    this.input.inputMode = validRange[0] === null && trainingRange?.[0] < 0 ? "text" : "decimal";
    this.input.setAttribute("aria-describedby", `${id}-message`);
    this.input.addEventListener("input", () => {
      this.parseText();
      onChange();
    });
    if (options.hasSlider && trainingRange[0] < trainingRange[1]) this.addSlider(parent, options);
    this.message = appendElement(parent, "p", { id: `${id}-message`, className: "message" });
    this.setValue(options.value);
  }

  addSlider(parent, options) {
    this.slider = appendElement(parent, "input", {
      id: `${options.id}-slider`,
      type: "range",
      ariaLabel: getAriaLabel(options),
      tabIndex: -1,
    });
    addSliderListeners(this.slider, {
      onChange: () => {
        this.setValue(this.quantity.toModelUnit(Number(this.slider.value)));
        options.onChange();
      },
      getState: () => this.getState(),
      setState: (state) => {
        this.setState(state);
        options.onChange();
      },
    });
  }

  parseText() {
    const text = this.input.value.normalize("NFKC").trim().replace("−", "-");
    this.isEmpty = !text;
    if (this.isEmpty) {
      this.value = this.emptyValue;
      this.parseError = this.emptyValue === undefined ? "Enter a number." : "";
    } else {
      const isPlausible = (candidate) => this.isPlausible(candidate);
      const { value, error } = parseNumber(text, view.unitSystem, this.quantity.unit, isPlausible);
      this.parseError = error ?? "";
      if (!error) this.value = this.quantity.toModelUnit(value);
    }
    if (this.slider && !this.parseError)
      this.slider.value = this.quantity.toDisplayUnit(this.value);
  }

  /** Whether `displayValue` is within 25% of `trainingRange`, or in `validRange` if there is none. */
  isPlausible(displayValue) {
    const { trainingRange, validRange } = this;
    const [min, max] = trainingRange
      ? [0.75 * trainingRange[0], 1.25 * trainingRange[1]]
      : validRange;
    const value = this.quantity.toModelUnit(displayValue);
    return value >= (min ?? -Infinity) && value <= (max ?? Infinity);
  }

  /** The message that says why the field is invalid, or "" if it is valid. */
  get error() {
    const { quantity, value } = this;
    const [min, max] = this.validRange;
    if (this.parseError || value === null) return this.parseError;
    if (min !== null && value < min) {
      if (min === 0) return "This cannot be negative.";
      return quantity.unit ? `This is too low to be in ${quantity.unit}.` : "This is too low.";
    }
    return max !== null && value > max
      ? `This cannot be over ${quantity.formatWithUnit(max)}.`
      : "";
  }

  setValue(value) {
    Object.assign(this, { value, parseError: "", isEmpty: value === null });
    this.render();
  }

  /** Show the value in the display unit. Text that failed to parse is left unchanged. */
  render() {
    const { quantity, slider, trainingRange, value } = this;
    if (!this.parseError) this.input.value = this.isEmpty ? "" : quantity.formatCompact(value, 1);
    if (!slider) return;
    const { step } = quantity;
    const [low, high] = trainingRange.map((bound) => quantity.toDisplayUnit(bound) / step);
    Object.assign(slider, {
      min: (Math.ceil(low) * step).toPrecision(12),
      max: (Math.floor(high) * step).toPrecision(12),
      step: step.toPrecision(1),
      value: quantity.toDisplayUnit(value ?? 0),
    });
  }

  /** The keys are the format that is stored in the browser; see storage.js. */
  getState() {
    return { value: this.value ?? null, text: this.input.value, fault: this.parseError };
  }

  setState({ value, text, fault: parseError }) {
    Object.assign(this, { value, parseError, isEmpty: !text.trim() });
    this.render();
    this.input.value = text;
  }

  /** `severity` is "error" or "warning". An empty `text` clears the message. */
  showMessage(text, severity) {
    this.message.textContent = text;
    this.input.className = this.message.dataset.severity = text ? severity : "";
    this.input.ariaInvalid = String(Boolean(text) && severity === "error");
  }
}

/** A drop-down list with the interface of `NumberField`. Its value is the selected index. */
class SelectField {
  constructor(parent, options) {
    const { id, label, choices, value, onChange } = options;
    const ariaLabel = getAriaLabel(options);
    this.input = appendElement(parent, "select", { id, ariaLabel, onchange: onChange });
    for (const choice of choices) appendElement(this.input, "option", { textContent: choice });
    Object.assign(this, { label, error: "" });
    this.setValue(value);
  }

  get value() {
    return this.input.selectedIndex;
  }

  setValue(value) {
    this.input.selectedIndex = value;
  }

  getState() {
    return { value: this.value };
  }

  setState({ value }) {
    this.setValue(value);
  }

  render() {}

  showMessage() {}
}
