// Validation of a mix's fields, and the warnings that accompany its prediction.

const formatLabels = (indices) => indices.map((index) => INPUT_LABELS[index]).join(", ");
const formatFieldError = (field, error) => `${field.label}: ${error}`;

function formatYield(cubicMetres) {
  // One cubic yard is 27 ft³.
  if (view.unitSystem === "US") return `${(27 * cubicMetres).toFixed(2)}\u00a0ft³`;
  return `${cubicMetres.toFixed(3)}\u00a0m³`;
}

/** The message that says why no forecast goes from `earlyAge` to `laterAge`, or "". */
function findEarlyAgeError(earlyAge, laterAge) {
  const { day: oneDay, knots, allowance: logAgeTolerance } = MODEL.forecast;
  if (earlyAge === null) return "Enter the age of the early result.";
  const isTooEarly = toLogAge(earlyAge, oneDay) < toLogAge(knots[0], oneDay) - logAgeTolerance;
  if (isTooEarly || earlyAge >= knots.at(-1)) {
    return `This must be from ${knots[0]} to under ${AGE_FORMAT.formatWithUnit(knots.at(-1))}.`;
  }
  if (earlyAge < laterAge) return "";
  return `This must be under ${AGE_FORMAT.formatWithUnit(laterAge)}, the age asked for.`;
}

/** The warning messages about the composition in `row`. */
function findCompositionWarnings(mix, row, predictor, outOfRangeIndices) {
  const emptyIndices = mix.inputFields.flatMap((field, k) => (field.isEmpty ? [k] : []));
  const volume = computeMixProperties(row).yield?.value;
  const yieldRange = MASS_BALANCE.yield_range;
  const nominalVolume = view.unitSystem === "US" ? "a cubic yard" : "a cubic metre";
  const warnings = [];
  if (yieldRange && clamp(volume, ...yieldRange) !== volume) {
    warnings.push(`These amounts do not make ${nominalVolume}: they yield ${formatYield(volume)}.`);
  }
  if (emptyIndices.length) {
    warnings.push(`Left blank, and counted as none: ${formatLabels(emptyIndices)}.`);
  }
  if (outOfRangeIndices.length) {
    warnings.push(`Outside the tested range: ${formatLabels(outOfRangeIndices)}.`);
  } else if (predictor.isOutOfDomain) {
    warnings.push("Each value is in range, but together they are unlike the tested mixes.");
  }
  return warnings;
}

function findEarlyTestWarning({ isAboveRange, isBelowRange, isOutlier }) {
  if (isAboveRange) return "The early result is above any on record at that age. Check it.";
  if (isBelowRange) return "The early result is below any on record at that age. Check it.";
  return isOutlier ? "The early result is implausible for this mix. Check it." : "";
}

/**
 * Validate the fields of `mix`, show their messages, and predict.
 *
 * Returns `{mix, errors}` if a field is invalid, and otherwise
 * `{mix, row, earlyTest, predictor, prediction, warnings}`.
 */
function evaluateMix(mix) {
  const row = readRow(mix);
  const [earlyAgeField, earlyResultField] = mix.earlyTestFields;
  const errorByField = new Map(listFields(mix).map((field) => [field, field.error]));
  const hasEarlyTest = earlyResultField && earlyResultField.value !== null;
  if (hasEarlyTest && !earlyAgeField.error && !mix.inputFields[AGE_INDEX].error) {
    errorByField.set(earlyAgeField, findEarlyAgeError(earlyAgeField.value, row[AGE_INDEX]));
  }
  for (const [field, error] of errorByField) field.showMessage(error, "error");
  for (const field of mix.inputFields) {
    if (field.isEmpty && !field.error) field.showMessage("Type 0 if there is none.", "warning");
  }
  const outOfRangeIndices = computeRangeExcess(row).flatMap((excess, k) =>
    excess > 0 && !mix.inputFields[k].error ? [k] : [],
  );
  for (const index of outOfRangeIndices) {
    mix.inputFields[index].showMessage("Outside the tested range.", "warning");
  }
  const errors = [...errorByField].flatMap(([field, error]) =>
    error ? [formatFieldError(field, error)] : [],
  );
  if (errors.length) return { mix, errors };

  const earlyTest = hasEarlyTest
    ? { age: earlyAgeField.value, result: earlyResultField.value }
    : null;
  const predictor = createPredictor(row, earlyTest);
  const warnings = findCompositionWarnings(mix, row, predictor, outOfRangeIndices);
  const earlyTestWarning = earlyTest && findEarlyTestWarning(predictor.forecast);
  if (earlyTestWarning) {
    earlyResultField.showMessage("Check this result.", "warning");
    warnings.push(earlyTestWarning);
  }
  return { mix, row, earlyTest, predictor, prediction: predictor.predictAt(), warnings };
}
