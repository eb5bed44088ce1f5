"""Read WordNet's database files into one entry a word, without slurs and obscenities."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

# In order of preference, for a word whose senses are equally common.
PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
_SENSE_KEY_TYPES = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}
# The usage domains under which WordNet files offensive senses.
_OFFENSIVE_DOMAINS = {"ethnic_slur", "obscenity", "disparagement"}
_OFFENSIVE_GLOSS = re.compile(
    r"offensive (term|name|word)|slur\b|derogatory|disparaging (term|name)|pejorative|"
    r"obscene (term|word)|vulgar (slang|term)|term of (abuse|disparagement)"
)


@dataclass(frozen=True)
class Synset:
    words: tuple[str, ...]
    gloss: str
    usage_domains: tuple[str, ...]  # Offsets of noun synsets.


@dataclass(frozen=True)
class Entry:
    """The commonest sense of a word."""

    word: str
    part_of_speech: str
    count: int  # Uses of the word in WordNet's tagged texts.
    definition: str
    example: str | None
    synonyms: tuple[str, ...]


def read_entries(folder: Path) -> list[Entry]:
    synsets = {part: _read_synsets(folder / f"data.{part}") for part in PARTS_OF_SPEECH}
    counts = _read_counts(folder / "cntlist.rev")
    blocked = _blocked_words(synsets, counts, folder)

    entries: dict[str, Entry] = {}
    for part, word, offset in _first_senses(folder):
        synset = synsets[part][offset]
        if not re.fullmatch("[a-z]{3,}", word) or word not in synset.words:
            continue  # Phrases, abbreviations and proper names.
        if word in entries and counts[word, part] <= counts[word, entries[word].part_of_speech]:
            continue
        definition = synset.gloss.split('"')[0].split(";")[0].strip(" :,")
        if not definition or _mentions(f"{word} {definition}", blocked):
            continue
        if _is_offensive(synset, synsets["noun"]):
            continue
        examples = (
            text
            for text in re.findall('"([^"]+)"', synset.gloss)
            if word in text and not _mentions(text, blocked)
        )
        entries[word] = Entry(
            word=word,
            part_of_speech=part,
            count=sum(counts[word, any_part] for any_part in PARTS_OF_SPEECH),
            definition=definition,
            example=min(examples, key=len, default=None),
            synonyms=tuple(w for w in synset.words if w != word and not _mentions(w, blocked)),
        )
    return sorted(entries.values(), key=lambda entry: (-entry.count, entry.word))


def read_notice(folder: Path) -> str:
    """Princeton's licence, which heads each data file as numbered lines."""
    lines = (folder / "data.noun").read_text().splitlines()
    return "".join(re.sub(r"^ +\d+ ", "", line).rstrip() + "\n" for line in lines if line[0] == " ")


def _records(path: Path) -> Iterator[str]:
    return (line for line in path.read_text().splitlines() if not line.startswith(" "))


def _read_synsets(path: Path) -> dict[str, Synset]:
    synsets = {}
    for line in _records(path):
        head, _, gloss = line.partition(" | ")
        fields = head.split()
        words = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
        synsets[fields[0]] = Synset(
            words=tuple(re.sub(r"\(\w+\)$", "", word).replace("_", " ") for word in words),
            gloss=gloss.strip(),
            usage_domains=tuple(re.findall(r";u (\d{8}) n", head)),
        )
    return synsets


def _read_counts(path: Path) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for line in _records(path):
        sense_key, _, count = line.split()
        word, _, sense = sense_key.partition("%")
        counts[word, _SENSE_KEY_TYPES[sense[0]]] += int(count)
    return counts


def _first_senses(folder: Path) -> Iterator[tuple[str, str, str]]:
    for part in PARTS_OF_SPEECH:
        for line in _records(folder / f"index.{part}"):
            fields = line.split()
            yield part, fields[0], fields[-int(fields[2])]


def _is_offensive(synset: Synset, nouns: dict[str, Synset]) -> bool:
    domains = {nouns[offset].words[0].replace(" ", "_") for offset in synset.usage_domains}
    return bool(domains & _OFFENSIVE_DOMAINS or _OFFENSIVE_GLOSS.search(synset.gloss))


def _blocked_words(
    synsets: dict[str, dict[str, Synset]], counts: Counter[tuple[str, str]], folder: Path
) -> set[str]:
    """better-profanity's list, and each word that WordNet marks, unless it is mostly harmless."""
    marked = {
        word.lower()
        for part in synsets.values()
        for synset in part.values()
        if _is_offensive(synset, synsets["noun"])
        for word in synset.words
    }
    harmless = {
        word
        for part, word, offset in _first_senses(folder)
        if counts[word, part] >= 5 and not _is_offensive(synsets[part][offset], synsets["noun"])
    }
    listed = files("better_profanity").joinpath("profanity_wordlist.txt").read_text()
    return (marked - harmless) | set(listed.lower().splitlines())


def _mentions(text: str, blocked: set[str]) -> bool:
    words = re.findall("[a-z]+", text.lower())
    return text.lower() in blocked or any(
        word in blocked or word.removesuffix("s") in blocked for word in words
    )
