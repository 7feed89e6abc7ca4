"""Parsing column names, without reference to values.

A name has a role only if it consists entirely of that role's words and neutral ones, so
"Water absorption" and "Type of cement" are neither water nor cement.
"""

# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache

from concrete_torch.data.units import TIME_SPELLINGS, get_base_factor, parse_unit, remove_units
from concrete_torch.errors import InputError, format_suggestion
from concrete_torch.io.text import normalize_text

_AGGREGATE = "(?:aggregates?|aggr?s?)"
_ROLE_WORDS = {
    "cement": "cement|o?pc|clinker|цемент|水泥|cemento|cimento|ciment|zement",
    "slag": "(?:ground)?(?:granulated)?(?:blast)?(?:furnace)?slag|gg?bf?s|bfs"
    "|шлак|矿渣|矿粉|escoria|laitier",
    "fly_ash": "flyash|pfa|золауноса?|зола|粉煤灰|cenizavolante|cendresvolantes|flugasche",
    "silica_fume": "silicafume|microsilica|микрокремнезем|硅灰",
    "metakaolin": "metakaoline?|mk",
    "rice_husk_ash": "ricehuskash|rha",
    "other_binder": "(?:other)?scms?|limestone(?:powder|filler)|pozzolana?|calcinedclay",
    "water": "water|вода|用?水量?|agua|eau|wasser",
    "superplasticizer": "(?:super)?plasti[cs]i[sz]er|sp|(?:[hm]r)?wr(?:a|hr)?"
    "|(?:highrange)?waterreduc(?:er|ing)(?:admixture|agent)?"
    "|суперпластификатор|减水剂|superplastificante|superplastifiant|fliessmittel",
    "admixture": "(?:chemical)?admixtures?|vma|acc(?:elerat(?:or|ingagent))?|retarder"
    "|aea|airentrain(?:er|ing(?:agent|admixture))|latex"
    "|ad+itiv[eo]s?|adjuvants?|zusatzmittel|добавка|katk[ıi]|外加剂",
    "coarse_aggregate": f"co(?:ar|ur)se{_AGGREGATE}?|n?ca|cagg|gravel"
    "|щебень|крупныйзаполнитель|粗骨料|碎石|石子|grava|gravier|kies"
    "|(?:agregado|arido)(?:grueso|graudo)",
    "fine_aggregate": f"fine{_AGGREGATE}?|nfa|fagg|(?:river)?sand"
    "|песок|мелкийзаполнитель|细骨料|砂子?|arena|areia|sable|(?:agregado|arido)(?:fino|miudo)",
    "recycled_aggregate": f"(?:coarse)?recycled(?:co(?:ar|ur)se|concrete)*{_AGGREGATE}"
    "|recycled|rca|ra",
    "recycled_fine_aggregate": f"recycled(?:fine{_AGGREGATE}|sand)|finerecycled{_AGGREGATE}|rfa",
    "aggregate": _AGGREGATE,
    "fibre": "[a-z]{0,14}fib(?:er|re|ra)s?|фибра|钢?纤维|(?:stahl)?fasern?|ppf",
    "air": "(?:entrained|fresh|is_measurement)?air(?:voids?)?|luftgehalt|含气量",
    "binder": "binders?|tcm|cementitious(?:materials?)?",
    "water_binder": "(?:w|water)(?:to)?(?:cm?|b|cement|binder|tcm)(?:ratio)?",
}
_NEUTRAL = (
    "content|amount|quantity|qty|mass|weight|dosage|of|all|total|natural|ordinary|portland"
    "|eff|effective|free|mixing|down|kg|mm|in|mix|dose|fraction|replacement|share"
)
_ROCK = "limestone|stone|rock|quarry|quartz|marble|granite|dolomite|basalt|chalk"
# The kinds of addition that exposure classes tell apart, and that `_ROLE_WORDS` does not.
_ADDITION_WORDS = {
    "filler": "(?:inert|mineral)?fill?ers?(?:calcaire|calizo|calcario|calcareo)?|fuller"
    f"|(?:ground|powdered)(?:{_ROCK})|(?:{_ROCK}|silica)(?:flour|filler)"
    f"|(?:{_ROCK})(?:powder|dust|fines)|chalk|(?:ground)?calciumcarbonate|caco"
    "|(?:kalkstein|gesteins|stein|quarz)mehl|(?:polvo|po)de(?:caliza|calcario|marmol)"
    "|известняковаямука|минеральныйпорошок|石灰?石?粉|石英粉",
    "pozzolan": "po[zs]{1,2}olan[ae]?s?|puz{1,2}olan[ae]?s?|pouzzolanes?(?:naturelle)?|trass"
    "|calcined(?:clay|shale)|volcanicash|pumicite|(?:pumice|zeolite)powder|diatomite"
    "|metacaol[ií][nm]o?|метакаолин|пуццолана?|偏高岭土|火山灰",
    "other_binder": "(?:other)?scms?|supplementarycementitious(?:materials?)?",
}
_ROLES, _ADDITIONS = (
    {
        role: re.compile(f"(?:{_NEUTRAL})*(?:{words})(?:{words}|{_NEUTRAL})*")
        for role, words in words_by_role.items()
    }
    for words_by_role in (_ROLE_WORDS, _ADDITION_WORDS)
)
# Abbreviations with several meanings. As part of a binder total, each has the first.
_AMBIGUOUS_ROLES = {
    "fa": ("fly_ash", "fine_aggregate"),
    "sf": ("silica_fume", "fibre"),
    "ss": ("slag", "other_material"),
    "ash": ("fly_ash", "rice_husk_ash"),
}

_AGE_QUALIFIERS = (
    "(?:test(?:ing)?|curing|cure|concrete|specimens?|sample|at|of|in|no|number|en|em|de|pruf)*"
)
_AGE = re.compile(
    f"{_AGE_QUALIFIERS}(?:age|возраст|龄期|edad|idade|alter|yas|eta|wiek|leeftijd){_AGE_QUALIFIERS}"
)
_TIME = re.compile(f"{_AGE_QUALIFIERS}(?:time|period|duration|days?|t|ta)?{_AGE_QUALIFIERS}")


def _match_any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b")


_TIME_WORD = _match_any_word(f"time|period|duration|ta|{TIME_SPELLINGS}")
_COMPRESSIVE = _match_any_word("compressi(?:ve|on)|u?cs|ccs|f ?c(?:[ukm]|ube|yl)?")
_STRENGTH = re.compile(
    rf"\bstrengths?\b|{_COMPRESSIVE.pattern}"
    r"|\b(?:resistenc?ia|resistance)\b|прочность|强度|festigkeit"
)
_OTHER_STRENGTH = _match_any_word(
    "flex(?:ural)?|tensile|split(?:ting)?|bond|shear|rupture|ratio|gain|loss|index|residual"
    "|abrasion|impact|electrical|chloride|sul(?:f|ph)ate"
)
_SPECIFIED = _match_any_word(
    "(?:target|design|specified|required|nominal)(?: mean)?(?! \\d)|grade|class"
)
_DISPERSION = _match_any_word("std|sd|stdev|deviation|cov|cv|variance|error")
_MATERIAL = _match_any_word(
    "cement|aggregates?|agg|[rn][cf]?a|ca|fa|sand|fib(?:er|re)s?|steel|rock|parent|slag|ash|binder"
    "|solution|sieve|passing|fineness"
)
# These occur in the names of results too, so they count only in a name that is otherwise unknown.
_OTHER_MATERIAL = _match_any_word(
    f"{_ROCK}|materials?|powders?|clays?|kaolin\\w*|silica\\w*|nano\\w*|rubber|glass|plastics?|lime"
    r"|gypsum|gravel|additives?|admixtures?|\w*plastici[sz]ers?|scms?|activators?|alkali\w*|sodium"
    "|mortar|precursors?|waste|recycled|(?:additional|added|extra) water"
    "|dose|dosage|replacement|loi|aspect ratio"
    "|^(?!.*(?:specimen|sample|cube|cylinder)).*(?:size|shape)"
    # Chemical formulas.
    "|(?:si|al|fe|ca|mg|na|k|s|ti|p|mn|sr|h|(?:na|k) 2 si) ?[23]? ?o ?[2-5]?|(?:na|k)oh"
)
_ATTRIBUTE = _match_any_word(
    "type|size|class|grade|gravity|density|length|diameter|strength|modulus"
)
_CATEGORY = _match_any_word("type|source|origin|class|kind|category|brand|supplier|code|shape")
_CONDITION = re.compile(
    r"\b(?:temp\w*|cur(?:e|ed|ing)|humidity|rh|cycles?|ftc|expos\w+|freez\w+|concentration"
    r"|molarity|maturity|preload|confin\w+)\b|температур|温度|养护"
)
_COST_OR_CARBON = re.compile(r"\b(?:co 2|gwp|embodied|emissions?|footprint|costs?|prices?)\b")
_RESULT = re.compile(
    r"\b(?:slump|flow|spread|workability|vebe|funnel|[lu] box|j ring|hardened|density|unit weight"
    r"|absorption|porosity|permeability|sorptivity|shrinkage|creep|modulus of elasticity|moe|ec"
    r"|(?:elastic|young s?|youngs|dynamic|static) ?modulus|upv|pulse velocity|rebound|resistivity"
    r"|rcpt|carbonation|setting|load|force|strain|measurements|flex(?:ural)?|tensile|split(?:ting)?"
    r"|sts|mor|predicted|prediction|(?:cube|cylinder|specimen|sample) (?:weight|mass)"
    r"|abrasion|pore|crack\w*|failure|fracture|pass|fail|verdict|status|conformity|compliance)\b|^(?:weight|mass)$"
    "|осадка|坍落度|asentamiento|affaissement"
)
# In the order in which they are tried.
_PROPERTY_NAMES = {
    "modulus": r"(?!.*rupture).*modul\w*|(?:moe|ec?m?|elasticity)\b|.*(?:модуль|模量)",
    "flexural_strength": r".*\b(?:flex\w*|bend\w*|rupture|mor|biege\w*)\b|.*(?:изгиб|抗折)",
    "tensile_strength": r".*\b(?:tens\w+|split(?:ting)?|sts|f ?c?t[sm]?|tra[cç]+[aãit]\w+"
    r"|spaltzug\w*|zugfest\w*)\b|.*(?:растяж|抗拉)",
    "flow": r".*\b(?:flow|spread)\b|.*扩展度",
    "slump": r"(?!.*loss).*(?:slump|asentamiento|affaissement|abatimento|осадка|坍落度)",
    "chloride_charge": r".*\b(?:rcpt|coulombs?|charge passed|chloride (?:ion )?permeability)\b",
    "shrinkage": r".*(?:shrinkage|retrait|retracci|schwind|усадка|收缩)",
}
_SUBJECT = (
    "(?:mix(?:ture)?|sample|specimen|batch|test|row|record|item|trial|run|case|study|group|set"
    "|cube|cylinder|core)"
)
_IDENTIFIER = re.compile(
    r"\b(?:id|idx|serial|sno|sn|ref|references?|auth?or(?:e?s)?|auteurs?|doi|url|citation"
    r"|fold|unnamed|rownames?|ticket|remarks?|notes?|comments?)\b"
    r"|\b(?:no|nr|num|number)\b(?! of)"
    rf"|^(?:{_SUBJECT} ?)?(?:index|code|name|label|mark|designation)?$"
    "|номер|источник|序号|编号"
)
_DATE = re.compile(r"\b(?:dated?|year|month|timestamp|datetime|fecha|anio|datum)\b|дата|日期")
_RESULT_MARKER = _match_any_word("target|таргет|output|outputs|results?|responses?")
_AGE_IN_NAME = re.compile(
    rf"(\d+(?:\.\d+)?)[-_ ]?({TIME_SPELLINGS})(?![^\W\d_])|(?<![^\W\d_])day[-_ ]?(\d+)"
)
_ELAPSED_TIME = re.compile(rf"\bafter \d+ (?:{TIME_SPELLINGS})\b")
_STANDARD_AGES = {1, 2, 3, 7, 14, 21, 28, 56, 60, 90, 91, 120, 180, 270, 360, 365}


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return the lower-case words and numbers of `name`, without accents or punctuation."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    letters = unicodedata.normalize("NFKD", normalize_text(spaced))
    unaccented = unicodedata.normalize("NFC", re.sub("[\u0300-\u0305\u0307-\u036f]", "", letters))
    return " ".join(re.findall(r"[^\W\d_]+|\d+", unaccented))


def get_stem(name: str) -> str:
    """Return a key for `name` that is invariant to case, punctuation and units."""
    return normalize_name(remove_units(name)).replace(" ", "") or normalize_name(name) or name


def _extract_letters(name: str) -> str:
    """Return the letters of `name`, without units or bracketed remarks."""
    outside = re.sub(r"(?<=\S)\s*[(\[][^)\]]*[)\]]", " ", remove_units(name))
    return re.sub(r"[\d ]", "", normalize_name(outside))


def parse_role(name: str) -> str | None:
    """Return the role of the ingredient or total that `name` denotes, if any."""
    letters = _extract_letters(name)
    if len(letters) > 60 or _ATTRIBUTE.search(normalize_name(name)):
        return None
    role = next((role for role, pattern in _ROLES.items() if pattern.fullmatch(letters)), None)
    is_ratio = "/" in re.sub(r"\(.*\)", "", remove_units(name))
    return None if is_ratio and role != "water_binder" else role


def infer_addition_role(name: str) -> str | None:
    """Return "filler", "pozzolan" or "other_binder" if `name` states that kind of addition.

    A remark in brackets that names another material, as in "Filler (fly ash)", gives None.
    """

    def match_role(text: str) -> str | None:
        letters = _extract_letters(text)
        roles = (r for r, p in _ADDITIONS.items() if len(letters) <= 60 and p.fullmatch(letters))
        return next(roles, None)

    role = match_role(name)
    for remark in re.findall(r"[(\[]([^)\]]*)[)\]]", remove_units(name)):
        is_rock = re.fullmatch(_ROCK, _extract_letters(remark))
        remark_role = "filler" if is_rock else match_role(remark) or parse_role(remark)
        if remark_role not in (None, role):
            return None
    return role


def get_candidate_roles(name: str) -> tuple[str, ...]:
    """Return the possible roles of `name`, if it is an ambiguous abbreviation."""
    return _AMBIGUOUS_ROLES.get(_extract_letters(name), ())


def parse_ratio_name(name: str) -> tuple[str, str] | None:
    """Return the roles of the numerator and denominator of a `name` such as "SP/B"."""
    numerator, _, denominator = re.sub(r"\(.*\)|\bratio\b", "", remove_units(name)).partition("/")
    role = parse_role(numerator) or next(iter(get_candidate_roles(numerator)), None)
    base = {"b": "binder", "c": "cement"}.get(denominator.strip()) or parse_role(denominator)
    return (role, base) if role and base in ("binder", "cement") else None


def rank_age_name(name: str) -> int:
    """Return 2 if `name` denotes the age, 1 if it denotes only a time or days, and else 0."""
    letters = _extract_letters(name)
    if _AGE.fullmatch(letters):
        return 2
    is_time = len(name) > 1 and _TIME.fullmatch(letters) and _TIME_WORD.search(normalize_name(name))
    return int(bool(is_time) and not is_date_name(name) and parse_age(name) is None)


def parse_age(name: str) -> float | None:
    """Return the age in days in a `name` such as "Strength, 28 days", "fc28" or "CS_7d"."""
    if match := _AGE_IN_NAME.search(normalize_text(name)):
        return float(match[1] or match[3]) * get_base_factor(parse_unit(match[2] or "days"))
    numbers = re.findall(r"\d+", re.sub(r"\[\d+\]$", "", remove_units(name)))
    return float(numbers[0]) if len(numbers) == 1 and int(numbers[0]) in _STANDARD_AGES else None


def has_explicit_age(name: str) -> bool:
    """Return whether the number in `name` has a time unit, or is too large for a replicate."""
    return bool(_AGE_IN_NAME.search(normalize_text(name))) or (parse_age(name) or 0) >= 7


def is_age_label(name: str) -> bool:
    """Return whether `name` is only an age, such as "28 days"."""
    remainder = _AGE_IN_NAME.sub("", normalize_text(name))
    return has_explicit_age(name) and _extract_letters(remainder) in ("", "at")


def mentions_strength(name: str) -> bool:
    """Return whether `name` mentions any kind of strength."""
    return bool(_STRENGTH.search(normalize_name(name)))


def describes_material(name: str) -> bool:
    """Return whether `name` is a property of an ingredient, such as the cement's strength."""
    text = normalize_name(name)
    mentions_concrete = re.search(r"\b(?:concrete|mortar|rac|hardened)\b", text)
    return bool(_MATERIAL.search(text)) and ("parent" in text or not mentions_concrete)


def mentions_material(name: str) -> bool:
    """Return whether `name` mentions a material, a chemical compound, or a size or shape."""
    return describes_material(name) or bool(_OTHER_MATERIAL.search(normalize_name(name)))


def is_category_name(name: str) -> bool:
    """Return whether `name` denotes a type or a source, whose numbers are codes."""
    return bool(_CATEGORY.search(normalize_name(name)))


def is_compressive_name(name: str) -> bool:
    """Return whether `name` states compression, as opposed to only a strength."""
    return bool(_COMPRESSIVE.search(normalize_name(name)))


def are_placeholders(names: Collection[str]) -> bool:
    """Return whether `names` are uninformative, such as x1, x2, ... or codes of equal length."""
    stems = {re.sub(r"\d+|(?<=[ _])[a-z]{1,2}$", "", name.lower()) for name in names}
    return len(names) > 2 and 1 in (len(stems), len(set(map(len, names))))


def is_condition_name(name: str) -> bool:
    """Return whether `name` describes how the concrete was cured or exposed."""
    return bool(_CONDITION.search(normalize_name(name)))


def is_cost_or_carbon(name: str) -> bool:
    """Return whether `name` is a cost or an emission, which is computed from the composition."""
    return bool(_COST_OR_CARBON.search(normalize_name(name))) and not is_condition_name(name)


def is_specified_strength(name: str) -> bool:
    """Return whether `name` is a specified strength or a grade, not a result."""
    text = normalize_name(name)
    is_grade = text in ("grade", "concrete grade", "concrete class")
    is_about_strength = is_grade or mentions_strength(name)
    return is_about_strength and bool(_SPECIFIED.search(text)) and not describes_material(name)


def parse_property(name: str) -> str | None:
    """Return the property, other than compressive strength, that `name` denotes."""
    text = normalize_name(name)
    kinds = (kind for kind, pattern in _PROPERTY_NAMES.items() if re.match(pattern, text))
    return next(kinds, None)


def is_other_strength(name: str) -> bool:
    """Return whether `name` denotes a strength, or a ratio, other than compressive strength."""
    return bool(_OTHER_STRENGTH.search(normalize_name(name)))


def is_compressive_result(name: str) -> bool:
    """Return whether `name` denotes a measured compressive strength."""
    text = normalize_name(name)
    return (mentions_strength(name) or is_age_label(name)) and not (
        is_other_strength(name)
        or _DISPERSION.search(text)
        or "predict" in text
        or is_specified_strength(name)
        or describes_material(name)
    )


def is_test_result(name: str) -> bool:
    """Return whether `name` denotes any measurement on the fresh or hardened concrete."""
    text = normalize_name(name)
    is_measurement = (
        mentions_strength(name)
        or is_age_label(name)
        or (_ELAPSED_TIME.search(text) and not is_condition_name(name))
        or _RESULT.search(normalize_name(remove_units(name)))
        or _DISPERSION.fullmatch(text)
        # An activator has a modulus too.
        or parse_property(name) not in (None, "modulus")
    )
    return bool(is_measurement) and not describes_material(name)


def is_marked_as_result(name: str) -> bool:
    """Return whether `name` has a word such as "target" or "output"."""
    return bool(_RESULT_MARKER.search(normalize_name(name))) and not is_specified_strength(name)


def is_identifier(name: str) -> bool:
    """Return whether `name` denotes an identifier, a citation or a remark."""
    return bool(_IDENTIFIER.search(re.sub(r" ?\d+$", "", normalize_name(name))))


def is_date_name(name: str) -> bool:
    """Return whether `name` denotes a date. In brackets or after a number, "year" is a unit."""
    remainder = _AGE_IN_NAME.sub("", re.sub(r"\(.*\)", "", normalize_text(name)))
    return bool(_DATE.search(normalize_name(remainder)))


def get_replicate_key(name: str) -> str:
    """Return a key for `name` that its replicates, their mean and its other ages share."""
    return re.sub(r"\b(?:mean|average|avg|std|sd|\d+)\b| ", "", normalize_name(remove_units(name)))


def find_column(reference: object, numbers: Mapping[str, int], option: str) -> str:
    """Resolve `reference` to a key of `numbers`: by exact name, loose spelling, or column number.

    Raises:
        InputError: If no column or several match. The message names the setting `option`.
    """
    text = str(reference)
    for key in (str, normalize_text, normalize_name, get_stem):
        matches = [name for name in numbers if key(name) == key(text) and key(text)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{option}: '{text}' may be any of {quote_names(matches)}.")
    index = re.fullmatch(r"(?:column )?(\d+)", normalize_text(text))
    for name, number in numbers.items():
        if index and int(index[1]) == number:
            return name
    hint = format_suggestion(text, numbers) or f" The columns are {quote_names(list(numbers))}."
    raise InputError(f"{option}: there is no column '{text}'.{hint}")


def quote_names(names: list[str], max_count: int = 20) -> str:
    """Format at most `max_count` of `names` as a quoted list."""
    suffix = ", ..." if len(names) > max_count else ""
    return ", ".join(f"'{name}'" for name in names[:max_count]) + suffix
