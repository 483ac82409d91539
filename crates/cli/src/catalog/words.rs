//! From text to the terms that it is searched by, whatever its letter case, word forms and script.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// A word is also found by this many of its first letters, which covers the suffixes that no stemmer here knows.
const LOOSE_LETTERS: usize = 5;
const LONGEST_WORD: usize = 64;
/// What a loose term counts for, beside a stem.
const LOOSE: f32 = 0.4;
/// English's function words, and those with which any request can begin.
const FILLERS: &str = "a about after again all also am an and any anything are as at be because been before being \
    between both but by can could did do does down each everything for from had has have he her here him his how i if \
    in into is it its just me more most my need needs no not of off on only or other our out over please s she should \
    so some someone something such t than that the their them then there these they this those through to too under \
    up us very want wants was we were what when where whether which while who whom why will with without would you your";

/// Whether a script is written without spaces between its words.
fn is_unspaced(letter: char) -> bool {
    matches!(letter as u32, 0x0e00..=0x0eff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3005 | 0x3040..=0x30ff | 0x3400..=0x9fff
        | 0xac00..=0xd7af | 0xf900..=0xfaff | 0x20000..=0x3ffff)
}

/// Without letter case and accents, and with Turkish's dotless i as any other.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let letters = text.nfkd().filter(|letter| !('\u{300}'..='\u{36f}').contains(letter)).flat_map(char::to_lowercase);
    letters.nfc().collect::<String>().replace('ı', "i").replace('ς', "σ").replace('ß', "ss")
}

/// Shows `visit` each term with what it counts for. A query's fillers are left out if it has other words.
pub fn terms(text: &str, is_query: bool, mut visit: impl FnMut(String, f32)) {
    let text: Vec<char> = text.nfkc().collect();
    let is_turkish = text.iter().any(|letter| "ıİşŞğĞçÇöÖüÜ".contains(*letter));
    let runs = text.split(|letter| !letter.is_alphanumeric() && !is_combining_mark(*letter));
    let runs: Vec<_> = runs.flat_map(|run| run.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b))).collect();
    let is_filler =
        |run: &[char]| FILLERS.split(' ').any(|filler| filler.chars().eq(run.iter().map(char::to_ascii_lowercase)));
    let drops_fillers = is_query && !runs.iter().all(|run| is_filler(run));
    for run in runs.into_iter().filter(|run| !(drops_fillers && is_filler(run))) {
        if is_unspaced(run[0]) {
            run.windows(2).for_each(|pair| visit(pair.iter().collect(), 1.0));
            run.iter().for_each(|letter| visit(letter.to_string(), LOOSE / 2.0));
            continue;
        }
        let humps: Vec<_> = run.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase())).collect();
        for word in humps.iter().copied().chain((humps.len() > 1).then_some(run)) {
            word_terms(&word.iter().take(LONGEST_WORD).collect::<String>(), is_turkish, &mut visit);
        }
    }
}

fn word_terms(word: &str, is_turkish: bool, visit: &mut impl FnMut(String, f32)) {
    let (folded, stem) = (fold(word), |algorithm, word: &str| fold(&Stemmer::create(algorithm).stem(word)));
    let main = match word.chars().any(|letter| ('\u{400}'..='\u{4ff}').contains(&letter)) {
        true => stem(Algorithm::Russian, &word.to_lowercase().replace('ё', "е")),
        false => stem(Algorithm::English, &american(&folded)),
    };
    let turkish =
        is_turkish.then(|| stem(Algorithm::Turkish, &word.replace('İ', "i").replace('I', "ı").to_lowercase()));
    turkish.into_iter().filter(|own| *own != main).for_each(|own| visit(own, 1.0));
    visit(main, 1.0);
    visit(loose(&folded), LOOSE);
}

/// The stemmer knows -ize, and not the British -ise.
fn american(word: &str) -> String {
    let split = word.rsplit_once("is").filter(|(root, ending)| {
        root.len() > 3 && ["e", "ed", "es", "er", "ers", "ing", "ation", "ations"].contains(ending)
    });
    split.map_or_else(|| word.into(), |(root, ending)| format!("{root}iz{ending}"))
}

/// The loose term of a folded word. That of its beginning is a prefix of it.
pub fn loose(word: &str) -> String {
    ['~'].into_iter().chain(word.chars().take(LOOSE_LETTERS)).collect()
}
