//! What `cargo xtask demo` profiles: it makes up a text, stores it, and ranks its words.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
    time::{Duration, Instant},
};

#[inline(never)]
fn invent_text(seed: &mut u64) -> String {
    let mut letter = || {
        *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
        b"etaoinshr  "[(*seed >> 33) as usize % 11] as char
    };
    (0..2_000_000).map(|_| letter()).collect()
}

#[inline(never)]
fn store(text: &str, path: &Path) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(256, File::create_new(path)?);
    for word in text.split_whitespace() {
        writeln!(file, "{word}")?;
    }
    file.flush()
}

#[inline(never)]
fn count_words(text: &str) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    for word in text.lines() {
        *counts.entry(word).or_default() += 1;
    }
    counts
}

#[inline(never)]
fn rank<'a>(counts: &HashMap<&'a str, usize>) -> Vec<&'a str> {
    let mut words: Vec<_> = counts.iter().map(|(word, count)| (count, *word)).collect();
    words.sort();
    words.iter().rev().map(|(_, word)| *word).collect()
}

#[inline(never)]
fn group_anagrams<'a>(words: &[&'a str]) -> BTreeMap<Vec<u8>, Vec<&'a str>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for word in words {
        let mut letters = word.as_bytes().to_vec();
        letters.sort_unstable();
        groups.entry(letters).or_default().push(*word);
    }
    groups
}

fn main() -> io::Result<()> {
    let path = std::env::temp_dir().join(format!("words-{}.txt", std::process::id()));
    let (start, mut seed, mut groups) = (Instant::now(), 1, 0);
    while start.elapsed() < Duration::from_secs(3) {
        store(&invent_text(&mut seed), &path)?;
        let text = fs::read_to_string(&path)?;
        fs::remove_file(&path)?;
        groups += group_anagrams(&rank(&count_words(&text))).len();
    }
    println!("{groups} groups of anagrams");
    Ok(())
}
