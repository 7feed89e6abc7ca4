// Rendering of the result cards, the summary bar for narrow screens, the comparison and the chart.

// A mix passes if its probability of missing the specified value is at most one tail of the interval.
const MAX_RISK_TO_PASS = (1 - MODEL.interval.level) / 2;
const VERDICT_LABELS = { pass: "Pass", risk: "At risk", fail: "Fail" };
const CURVE_POINT_COUNT = 25;

const formatPercent = (fraction) => `${(100 * fraction).toFixed(fraction < 0.1 ? 1 : 0)}%`;

/**
 * If only one of two mixes has an early test, predict both from their compositions alone.
 *
 * That mix's forecast is stored as `batchForecast`, because its verdict must not hide a failure.
 */
function alignForComparison(results) {
  const valid = results.filter(({ errors }) => !errors);
  if (valid.length < 2 || Boolean(valid[0].earlyTest) === Boolean(valid[1].earlyTest))
    return results;
  return results.map((result) => {
    if (!result.earlyTest) return result;
    const predictor = createPredictor(result.row);
    const [prediction, batchForecast] = [predictor.predictAt(), result.prediction];
    return { ...result, earlyTest: null, predictor, prediction, batchForecast };
  });
}

/** Return `{className, label, explanation}`, or null if `specified` is null. */
function getVerdict({ prediction, batchForecast, warnings }, specified) {
  if (specified === null) return null;
  const getRisk = ({ getProbabilityBelow }) =>
    isSpecifiedMaximum() ? 1 - getProbabilityBelow(specified) : getProbabilityBelow(specified);
  const risk = Math.max(getRisk(prediction), batchForecast ? getRisk(batchForecast) : 0);
  const status = risk <= MAX_RISK_TO_PASS ? "pass" : risk <= 0.5 ? "risk" : "fail";
  const isPassWithWarnings = status === "pass" && warnings.length > 0;
  const riskText = risk < 0.01 ? "Under 1%" : risk > 0.99 ? "Over 99%" : formatPercent(risk);
  const side = isSpecifiedMaximum() ? "above" : "below";
  const basis = risk > getRisk(prediction) ? ", from its early result" : "";
  return {
    className: isPassWithWarnings ? "risk" : status,
    label: isPassWithWarnings ? "Pass, but a guess" : VERDICT_LABELS[status],
    explanation: `${riskText} chance of a test ${side} ${TARGET_FORMAT.formatWithUnit(specified)}${basis}`,
  };
}

const PROPERTY_FORMATS = {
  ratio: { title: "Water/binder", format: (ratio) => ratio.toFixed(2) },
  yield: { title: "Yield", format: formatYield },
  carbon: {
    title: "Carbon, CO₂e",
    format: (carbon) => `${CONTENT_FORMAT.toDisplayUnit(carbon).toFixed(0)} ${CONTENT_FORMAT.unit}`,
  },
};

function renderMixProperties(card, row) {
  const list = appendElement(card, "dl");
  for (const [key, { value, excludedInputs }] of Object.entries(computeMixProperties(row))) {
    const { title, format } = PROPERTY_FORMATS[key];
    const entry = appendElement(list, "div");
    appendElement(entry, "dt", { textContent: title });
    appendElement(entry, "dd", { className: key, textContent: format(value) });
    if (excludedInputs.length) {
      appendElement(entry, "small", { textContent: `without ${formatLabels(excludedInputs)}` });
    }
  }
}

function formatCardHeading({ mix, row }) {
  const name = view.mixCount > 1 ? `Mix ${mix.name}` : capitalize(MODEL.target.noun);
  const age =
    AGE_INDEX < 0
      ? MODEL.target.days && `${MODEL.target.days} days`
      : row && AGE_FORMAT.formatWithUnit(row[AGE_INDEX]);
  return age ? `${name} at ${age} ` : `${name} `;
}

/** Render a mix's card and its entry in the summary bar. Both show every warning. */
function renderMixResult(result, specified) {
  const { mix, errors, prediction, earlyTest, predictor, row, warnings, batchForecast } = result;
  const card = appendElement(getElement("cards"), "div", {
    id: `result-${mix.name}`,
    className: `result ${mix.name}`,
  });
  const summary = appendElement(getElement("summary-bar"), "div", { className: mix.name });
  const appendText = (parent, tag, className, textContent = "") =>
    appendElement(parent, tag, { className, textContent });
  const appendAlert = (text) =>
    [card, summary].map((parent) => appendText(parent, "p", "alert", text));
  const appendFootnote = (text) => appendText(card, "p", "footnote", text);
  const formatTarget = (value) => TARGET_FORMAT.formatFixed(value);

  const heading = appendElement(card, "h2", { textContent: formatCardHeading(result) });
  if (view.mixCount > 1) appendText(summary, "span", "tag", mix.name);
  if (errors) {
    appendAlert(errors.join(" "));
    return;
  }
  if (view.isExample[mixes.indexOf(mix)]) {
    for (const parent of [heading, summary]) appendText(parent, "span", "chip example", "Example");
  }
  const predicted = formatTarget(prediction.predicted);
  const interval = `${formatTarget(prediction.lower)} to ${formatTarget(prediction.upper)}`;
  const headline = appendText(card, "p", "headline");
  appendText(headline, "b", "predicted", predicted);
  headline.append(` ${TARGET_FORMAT.unit}`);
  appendText(card, "p", "interval", `${formatPercent(MODEL.interval.level)} of tests: ${interval}`);
  appendElement(summary, "b", { textContent: `${predicted} ${TARGET_FORMAT.unit}` });
  if (view.mixCount === 1) appendElement(summary, "span", { textContent: interval });

  const verdict = getVerdict(result, specified);
  if (verdict) {
    const paragraph = appendText(card, "p", `verdict ${verdict.className}`);
    appendElement(paragraph, "b", { textContent: verdict.label });
    appendElement(paragraph, "span", { textContent: verdict.explanation });
    appendText(summary, "span", `chip ${verdict.className}`, verdict.label);
  } else if (warnings.length) {
    appendText(summary, "span", "chip risk", "A guess");
  }
  if (specifiedField.error) {
    appendAlert(`No verdict. ${formatFieldError(specifiedField, specifiedField.error)}`);
  }
  if (warnings.length) appendAlert(warnings.join(" "));
  if (warnings.length && !verdict) appendFootnote("Treat this as a guess.");
  if (earlyTest) {
    const baseline = formatTarget(predictor.ageCurve(row[AGE_INDEX]));
    appendFootnote(`From the early result. The composition alone gives ${baseline}.`);
  }
  if (batchForecast) {
    const forecast = formatTarget(batchForecast.predicted);
    appendFootnote(
      `From the composition alone, like the other mix. Its early result gives ${forecast}.`,
    );
  }
  renderMixProperties(card, row);
}

/** Format `b - a` with its sign and unit. */
function formatDifference(quantity, [a, b]) {
  const magnitude = Math.abs(quantity.toDisplayUnit(b) - quantity.toDisplayUnit(a));
  const text = quantity.formatFixed(quantity.toModelUnit(magnitude));
  const sign = Number(text) ? (b > a ? "+" : "−") : "";
  return `${sign}${text}\u00a0${quantity.unit}`.trim();
}

/** Render mix B minus mix A, ignoring any early tests. */
function renderDifference(results) {
  const paragraph = getElement("difference");
  paragraph.hidden = results.length < 2;
  if (paragraph.hidden) return;
  const predictions = results.map(({ predictor, row }) => predictor.ageCurve(row[AGE_INDEX]));
  const differences = [`${MODEL.target.noun} ${formatDifference(TARGET_FORMAT, predictions)}`];
  if (MASS_BALANCE.yield_range) {
    const carbon = results.map(({ row }) => computeMixProperties(row).carbon.value);
    differences.push(`carbon ${formatDifference(CONTENT_FORMAT, carbon)}`);
  }
  paragraph.textContent = `Composition B against composition A: ${differences.join(", ")}.`;
}

function renderChart(results, specified) {
  getElement("figure").hidden = !results.length;
  getElement("early-test-legend").hidden = !results.some(({ earlyTest }) => earlyTest);
  if (!results.length) return;
  const toDisplayUnit = (value) => TARGET_FORMAT.toDisplayUnit(value);
  const createPoint = (age, { predicted, lower, upper }) => ({
    age,
    predicted: toDisplayUnit(predicted),
    lower: toDisplayUnit(lower),
    upper: toDisplayUnit(upper),
  });
  const createSeries = ({ mix, row, prediction }) => ({
    mixName: mix.name,
    current: createPoint(row[AGE_INDEX], prediction),
  });
  const options = {
    specified: specified === null ? null : toDisplayUnit(specified),
    targetTitle: [capitalize(MODEL.target.noun), TARGET_FORMAT.unit].filter(Boolean).join(", "),
  };
  if (AGE_INDEX < 0) {
    drawIntervalChart(getElement("chart"), results.map(createSeries), options);
    return;
  }

  const { low, high } = MODEL.inputs[AGE_INDEX];
  const { day: oneDay, knots } = MODEL.age_curve ??
    MODEL.forecast ?? { day: 1, knots: [low, high] };
  const selectedAges = results.flatMap(({ row, earlyTest }) =>
    earlyTest ? [row[AGE_INDEX], earlyTest.age] : [row[AGE_INDEX]],
  );
  const logAgeRange = [low, high].map((age) => toLogAge(age, oneDay));
  const getLogAge = createLinearScale(0, CURVE_POINT_COUNT - 1, ...logAgeRange);
  const gridAges = Array.from(
    { length: CURVE_POINT_COUNT },
    (_, k) => oneDay * Math.expm1(getLogAge(k)),
  );
  const ages = [...knots, ...selectedAges, ...gridAges].sort((a, b) => a - b);
  const series = results.map((result) => {
    const { predictor, earlyTest } = result;
    return {
      ...createSeries(result),
      points: ages
        .filter((age) => !earlyTest || age >= earlyTest.age)
        .map((age) => createPoint(age, predictor.predictAt(age))),
      baselinePoints: earlyTest
        ? ages.map((age) => ({ age, predicted: toDisplayUnit(predictor.ageCurve(age)) }))
        : [],
      earlyTest: earlyTest && { age: earlyTest.age, result: toDisplayUnit(earlyTest.result) },
    };
  });
  drawAgeChart(getElement("chart"), series, {
    ...options,
    ages,
    oneDay,
    tickAges: [...selectedAges, ...knots],
    ageTitle: `Age, ${AGE_FORMAT.unit}`,
  });
}
