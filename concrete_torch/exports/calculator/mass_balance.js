// Quantities computed from a mix's materials: derived inputs, water/binder ratio, yield and carbon.

const MASS_BALANCE = MODEL.batch;
const MATERIALS = MASS_BALANCE.materials;

/** Each input's mass in kg/m³: 0 if it is not a material, and NaN if its unit gives no mass. */
function computeMasses(row) {
  const masses = row.map(() => 0);
  for (const { input, kilograms } of MATERIALS) {
    masses[input] = row[input] && row[input] * (kilograms ?? NaN);
  }
  const sumMasses = (predicate) => sum(MATERIALS.filter(predicate).map((m) => masses[m.input]));
  const scaleDoses = (basis, basisMass) => {
    for (const { input, per } of MATERIALS) {
      if (per === basis && masses[input]) masses[input] *= basisMass;
    }
  };
  const cementMass = sumMasses((m) => m.is_cement);
  scaleDoses("cement", cementMass);
  // An addition dosed as a fraction of the binder is itself part of that binder.
  const additionFraction = sumMasses((m) => m.is_binder && m.per === "binder");
  const otherBinderMass = sumMasses((m) => m.is_binder && m.per !== "binder");
  scaleDoses("binder", otherBinderMass / Math.max(1 - additionFraction, 1e-9));
  return masses;
}

/** Recompute, in place, the inputs that are a sum or a ratio of the materials' masses. */
function updateDerivedInputs(row) {
  const masses = computeMasses(row).map((mass) => mass || 0);
  for (const { input, top: numerator, bottom: denominator } of MASS_BALANCE.derived) {
    const divisor = denominator ? Math.max(dot(denominator, masses), 1e-9) : 1;
    row[input] = dot(numerator, masses) / divisor;
  }
}

/**
 * Return `{ratio, yield, carbon}`, omitting any that the model's inputs cannot give.
 *
 * Each is `{value, excludedInputs}`, with the indices of the materials that lack a needed property.
 */
function computeMixProperties(row) {
  const masses = computeMasses(row);
  function sumWeightedMasses(materials, getCoefficient = () => 1) {
    const present = materials.filter((m) => masses[m.input] !== 0);
    const terms = present.map((m) => masses[m.input] * getCoefficient(m));
    return {
      value: sum(terms.filter(Number.isFinite)),
      excludedInputs: present.filter((_, k) => !Number.isFinite(terms[k])).map((m) => m.input),
    };
  }
  const water = sumWeightedMasses(MATERIALS.filter((m) => MODEL.inputs[m.input].role === "water"));
  const binder = sumWeightedMasses(MATERIALS.filter((m) => m.is_cementitious));
  const properties = {};
  if (water.value && binder.value) {
    properties.ratio = {
      value: water.value / binder.value,
      excludedInputs: [...water.excludedInputs, ...binder.excludedInputs],
    };
  }
  if (MASS_BALANCE.yield_range) {
    const airIndex = MASS_BALANCE.air_input;
    properties.yield = sumWeightedMasses(MATERIALS, (m) => 1 / (1000 * (m.gravity ?? NaN)));
    properties.yield.value += airIndex === null ? MASS_BALANCE.entrapped_air : row[airIndex] / 100;
    properties.carbon = sumWeightedMasses(MATERIALS, (m) => m.carbon ?? NaN);
  }
  return properties;
}
