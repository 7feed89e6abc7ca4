"use strict";
// Prediction from the exported model. A `row` has one number for each input, in the model's units.

const MODEL = JSON.parse(document.getElementById("model").textContent);
// -1 if the model has no age input.
const AGE_INDEX = MODEL.inputs.findIndex((input) => input.role === "age");

const sum = (values) => values.reduce((total, value) => total + value, 0);
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
/** log(1 + age in days). `oneDay` is the length of a day in the unit of `age`. */
const toLogAge = (age, oneDay) => Math.log1p(Math.max(age, 0) / oneDay);
const replaceAge = (row, age) => row.map((value, index) => (index === AGE_INDEX ? age : value));

/** The dot product. Any `weights` beyond the length of `values` are ignored. */
function dot(weights, values) {
  let total = 0;
  for (let k = 0; k < values.length; k++) total += weights[k] * values[k];
  return total;
}

/** Piecewise-linear interpolation, constant outside the range of `xs`. */
function interpolate(x, xs, ys) {
  const upper = xs.findIndex((point) => point > x);
  if (upper === 0) return ys[0];
  if (upper === -1) return ys.at(-1);
  const fraction = (x - xs[upper - 1]) / (xs[upper] - xs[upper - 1]);
  return ys[upper - 1] + fraction * (ys[upper] - ys[upper - 1]);
}

/** Convert a value in the target's unit to the standardized scale that the networks predict. */
function standardizeTarget(value) {
  const { root: isSquareRoot, centre: mean, spread: scale } = MODEL.target;
  return ((isSquareRoot ? Math.sqrt(value) : value) - mean) / scale;
}

/** The inverse of `standardizeTarget`, capped at the target's physical maximum. */
function unstandardizeTarget(standardized) {
  const { root: isSquareRoot, centre: mean, spread: scale, most: max } = MODEL.target;
  const value = standardized * scale + mean;
  return Math.min(isSquareRoot ? Math.max(value, 0) ** 2 : value, max ?? Infinity);
}

/** The networks' inputs: each feature's z-score, softly clipped to ±`MODEL.soft_limit`. */
function encodeFeatures(row) {
  const sumInputs = (indices) => sum(indices.map((k) => row[k] * MODEL.inputs[k].factor));
  return MODEL.features.map((feature) => {
    const { top: numerator, bottom: denominator, centre: mean, spread: scale } = feature;
    let value = sumInputs(numerator);
    if (feature.level !== null) value = Number(value === feature.level);
    if (denominator.length) value /= Math.max(sumInputs(denominator), feature.floor);
    if (feature.log_shift !== null) value = Math.log(Math.max(value, 0) + feature.log_shift);
    const zScore = (value - mean) / scale;
    return MODEL.soft_limit === null ? zScore : zScore / Math.hypot(1, zScore / MODEL.soft_limit);
  });
}

const ACTIVATION_FUNCTIONS = {
  tanh: Math.tanh,
  logistic: (z) => (1 + Math.tanh(z / 2)) / 2,
  relu: (z) => Math.max(z, 0),
};

/** The forward pass. Each unit of a layer lists its weights, and then its bias. */
function evaluateNetwork(network, inputs) {
  const fourierFeatures = network.frequencies.flatMap((frequencies, band) =>
    inputs.map((x, k) => Math.sin(frequencies[k] * x + network.phases[band][k])),
  );
  let activations = [...inputs, ...fourierFeatures];
  let preActivations;
  for (const layer of network.layers) {
    preActivations = layer.map((unit) => unit[activations.length] + dot(unit, activations));
    activations = preActivations.map((z) => ACTIVATION_FUNCTIONS[network.activation](z));
  }
  return preActivations[0];
}

const computeWeightedOutputs = (networks, inputs) =>
  networks.map((network) => network.weight * evaluateNetwork(network, inputs));

const OPERATORS = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / Math.max(b, 1e-100),
  square: (x) => x * x,
  sqrt: (x) => Math.sqrt(Math.max(x, 0)),
  log: (x) => Math.log(Math.max(x, 1e-100)),
  max: Math.max,
  min: Math.min,
};

/** `expression` is a constant, or an array of an operator and its operands. */
function evaluateExpression(expression, row) {
  if (!Array.isArray(expression)) return expression;
  const [operator, ...operands] = expression;
  if (operator === "input") return row[operands[0]];
  if (operator === "is") return Number(row[operands[0]] === operands[1]);
  if (operator === "derived") return evaluateExpression(operands[1], row);
  return OPERATORS[operator](...operands.map((operand) => evaluateExpression(operand, row)));
}

/** Make `values` non-decreasing in place, without changing `values[anchorIndex]`. */
function enforceMonotonicity(values, anchorIndex) {
  for (let k = anchorIndex + 1; k < values.length; k++) {
    values[k] = Math.max(values[k], values[k - 1]);
  }
  for (let k = anchorIndex - 1; k >= 0; k--) values[k] = Math.min(values[k], values[k + 1]);
}

/** Return a function from an age to the prediction for the composition in `row`. */
function createAgeCurve(row) {
  if (MODEL.formula) return (age) => evaluateExpression(MODEL.formula, replaceAge(row, age));
  const evaluateEnsemble = (age) => {
    const features = encodeFeatures(replaceAge(row, age));
    return unstandardizeTarget(sum(computeWeightedOutputs(MODEL.networks, features)));
  };
  if (!MODEL.age_curve) return evaluateEnsemble;
  const { day: oneDay, knots, anchor: anchorIndex } = MODEL.age_curve;
  const knotPredictions = knots.map(evaluateEnsemble);
  const logKnots = knots.map((knot) => toLogAge(knot, oneDay));
  enforceMonotonicity(knotPredictions, anchorIndex);
  return (age) => {
    const logAge = toLogAge(age, oneDay);
    // Before the first knot, the prediction decreases linearly to zero at age zero.
    const earlyAgeFactor = logKnots[0] ? Math.min(logAge / logKnots[0], 1) : 1;
    return interpolate(logAge, logKnots, knotPredictions) * earlyAgeFactor;
  };
}

/** For each input, its distance outside the training range as a fraction of that range. */
function computeRangeExcess(row) {
  const { ranges, rounding: tolerance, most_overshoot: maxExcess } = MODEL.interval;
  return MODEL.inputs.map(({ low, high }, k) =>
    clamp(Math.max(low - row[k], row[k] - high) / ranges[k] - tolerance, 0, maxExcess),
  );
}

/** The distance to the nearest training composition, from networks fitted to its logarithm. */
function estimateDomainDistance(row) {
  const { whitening, networks, scale, log_bounds: logBounds } = MODEL.domain;
  const features = encodeFeatures(row);
  const whitened = whitening.map((axis) => dot(axis, features));
  const logDistance = Math.max(...computeWeightedOutputs(networks, whitened));
  return scale * Math.exp(clamp(logDistance, ...logBounds));
}

/** The interval's half-width at each of `MODEL.interval.levels`, on the standardized scale. */
const computeHalfWidths = (widthTable, distance) =>
  widthTable.widths.map((width) => width * (1 + widthTable.growth * distance));

/**
 * Forecast later results from `earlyTest`, which is `{age, result}`.
 *
 * `ageCurve` is `createAgeCurve(row)`. The returned `predictAt(age, distance)` gives
 * `{predicted, halfWidths}`.
 */
function createForecast(row, ageCurve, earlyTest) {
  const { day: oneDay, knots, steps, usual_error: maxResidual } = MODEL.forecast;
  const features = encodeFeatures(row);
  const logEarlyAge = toLogAge(earlyTest.age, oneDay);
  const logKnots = knots.map((knot) => toLogAge(knot, oneDay));
  const firstLaterIndex = knots.findIndex((knot, k) => k > 0 && knot > earlyTest.age);
  const knotDistances = logKnots.map((logKnot) => Math.abs(logKnot - logEarlyAge));
  const residual = standardizeTarget(earlyTest.result) - standardizeTarget(ageCurve(earlyTest.age));

  // Each later knot is forecast from the earlier knot that is nearest to the early test's age.
  const selectedSteps = [];
  const knotForecasts = knots.slice(firstLaterIndex).map((knot, k) => {
    const laterIndex = firstLaterIndex + k;
    const earlyIndex = knotDistances.indexOf(Math.min(...knotDistances.slice(0, laterIndex)));
    const [early, later] = [knots[earlyIndex], knot].map((age) => standardizeTarget(ageCurve(age)));
    const step = steps[laterIndex][earlyIndex];
    selectedSteps.push(step);
    const regressors = [1, residual, later - early, early + residual, ...features];
    return unstandardizeTarget(dot(step.weights, regressors));
  });
  const anchorIndex = Math.max(MODEL.forecast.anchor - firstLaterIndex, 0);
  if (MODEL.age_curve) enforceMonotonicity(knotForecasts, anchorIndex);
  const start = MODEL.age_curve ? Math.min(earlyTest.result, knotForecasts[0]) : earlyTest.result;
  const laterLogKnots = logKnots.slice(firstLaterIndex);
  const interpolateBound = (bounds) => interpolate(logEarlyAge, logKnots, bounds);

  return {
    isOutlier: Math.abs(residual) > maxResidual,
    isAboveRange: earlyTest.result > interpolateBound(MODEL.forecast.max_results),
    isBelowRange: earlyTest.result < interpolateBound(MODEL.forecast.min_results),
    predictAt(age, distance) {
      const logAge = toLogAge(age, oneDay);
      const knotWidths = selectedSteps.map((step) => computeHalfWidths(step, distance));
      // After the anchor, the interval may not narrow with age.
      for (let k = anchorIndex + 1; k < knotWidths.length; k++) {
        knotWidths[k] = knotWidths[k].map((width, j) => Math.max(width, knotWidths[k - 1][j]));
      }
      return {
        predicted: interpolate(logAge, [logEarlyAge, ...laterLogKnots], [start, ...knotForecasts]),
        halfWidths: MODEL.interval.levels.map((_, levelIndex) => {
          const widthsAtLevel = knotWidths.map((widths) => widths[levelIndex]);
          return interpolate(logAge, laterLogKnots, widthsAtLevel);
        }),
      };
    },
  };
}

/**
 * Create the predictor for the mix in `row`. `earlyTest` is `{age, result}`, or null.
 *
 * Its `predictAt(age)` gives `{predicted, lower, upper, getProbabilityBelow(threshold)}`.
 */
function createPredictor(row, earlyTest = null) {
  const { level, levels, per_range: distancePerRange } = MODEL.interval;
  const ageCurve = createAgeCurve(row);
  const forecast = earlyTest ? createForecast(row, ageCurve, earlyTest) : null;
  const domainDistance = estimateDomainDistance(row);
  return {
    ageCurve,
    forecast,
    isOutOfDomain: domainDistance > MODEL.domain.warning_distance,
    predictAt(age = row[AGE_INDEX]) {
      const rangeExcess = Math.max(...computeRangeExcess(replaceAge(row, age)));
      const distance = domainDistance + distancePerRange * rangeExcess;
      const { predicted, halfWidths } = forecast?.predictAt(age, distance) ?? {
        predicted: ageCurve(age),
        halfWidths: computeHalfWidths(MODEL.interval, distance),
      };
      const median = standardizeTarget(predicted);
      const halfWidth = interpolate(level, levels, halfWidths);
      return {
        predicted,
        lower: unstandardizeTarget(median - halfWidth),
        upper: unstandardizeTarget(median + halfWidth),
        getProbabilityBelow(threshold) {
          const offset = standardizeTarget(threshold) - median;
          return (1 + Math.sign(offset) * interpolate(Math.abs(offset), halfWidths, levels)) / 2;
        },
      };
    },
  };
}
