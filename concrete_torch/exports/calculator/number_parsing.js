// Parsing of typed numbers: 1,780.5 in US units, and also 1.780,5, 1 780,5 or 1'780.5 in SI.

/** Parse `text` with this decimal mark and thousands separator. Returns NaN if it does not match. */
function parseWithSeparators(text, decimalMark, thousandsSeparator) {
  const integer = `\\d{1,12}|[1-9]\\d{0,2}(?:[${thousandsSeparator}]\\d{3}){1,3}`;
  const pattern = `^[-+]?(?:(?:${integer})(?:[${decimalMark}]\\d*)?|[${decimalMark}]\\d+)$`;
  if (!new RegExp(pattern).test(text)) return NaN;
  return Number(text.replaceAll(thousandsSeparator, "").replace(decimalMark, "."));
}

/**
 * Parse `text`, which may end with `unit`. Returns `{value}`, or `{error}` with a message.
 *
 * `1,050` and `1.050` are ambiguous. If `unitSystem` is "US", the point is the decimal mark. In SI,
 * `isPlausible` selects the value; if it cannot, a point is a decimal mark and a comma is an error.
 */
function parseNumber(text, unitSystem, unit, isPlausible) {
  const suffix = unit.normalize("NFKC").toLowerCase();
  const hasUnit = suffix && text.toLowerCase().endsWith(suffix);
  const unitless = hasUnit ? text.slice(0, -suffix.length).trim() : text;
  const digits = unitless.replace(/(\d)[\s'’](?=\d{3}(?!\d))/g, "$1");
  const parsed = [parseWithSeparators(digits, ".", ","), parseWithSeparators(digits, ",", ".")];
  const candidates = [...new Set(parsed.filter(Number.isFinite))];
  if (!candidates.length) return { error: "This is not a number." };
  if (candidates.length === 1 || unitSystem === "US") return { value: candidates[0] };
  const plausible = candidates.filter(isPlausible);
  if (plausible.length === 1) return { value: plausible[0] };
  if (digits.includes(".")) return { value: candidates[0] };
  return { error: `Type ${candidates.join(" or ")}, whichever you mean.` };
}
