//! Likeness by spelling: the cosine of TF-IDF weights over runs of up to five letters, which needs no stemmer.

use foldhash::HashMap;

/// A request's start says what it is about, and reading all of a long one would only cost time.
const MAX_CHARACTERS: usize = 4000;

type Gram = [char; 5];

/// Some documents, ready to be compared with a text.
#[derive(Debug)]
pub struct Lexicon {
    documents: usize,
    shortest_run: usize,
    /// The documents that have each run, with its weight in them.
    postings: HashMap<Gram, Vec<(usize, f32)>>,
}

fn grams(text: &str, shortest_run: usize) -> Vec<(Gram, f32)> {
    let mut grams = Vec::new();
    for word in text
        .to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
    {
        let letters: Vec<char> = format!(" {word} ").chars().collect();
        let runs = (shortest_run..=5).flat_map(|length| letters.windows(length));
        grams.extend(
            runs.map(|run| -> Gram {
                std::array::from_fn(|at| run.get(at).copied().unwrap_or('\0'))
            }),
        );
    }
    // In order, so that sums come out the same each time.
    grams.sort_unstable();
    grams
        .chunk_by(|a, b| a == b)
        .map(|same| (same[0], 1.0 + (same.len() as f32).ln()))
        .collect()
}

fn weigh(grams: &mut [(Gram, f32)], documents: usize, found_in: impl Fn(&Gram) -> usize) {
    for (gram, weight) in &mut *grams {
        let found = found_in(gram) as f32;
        *weight *= ((documents as f32 - found + 0.5) / (found + 0.5)).ln_1p();
    }
    let length = grams
        .iter()
        .map(|(_, weight)| weight * weight)
        .sum::<f32>()
        .sqrt()
        .max(f32::MIN_POSITIVE);
    grams.iter_mut().for_each(|(_, weight)| *weight /= length);
}

impl Lexicon {
    /// A run counts for less the more documents have it. The shortest is of three letters.
    pub fn new(documents: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::with_runs_from(3, documents)
    }

    pub(crate) fn with_runs_from(
        shortest_run: usize,
        documents: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let all: Vec<_> = documents
            .into_iter()
            .map(|document| grams(document.as_ref(), shortest_run))
            .collect();
        let documents = all.len();
        let mut found_in = HashMap::<Gram, usize>::default();
        let mut postings = HashMap::<Gram, Vec<_>>::default();
        all.iter()
            .flatten()
            .for_each(|(gram, _)| *found_in.entry(*gram).or_default() += 1);
        for (at, mut grams) in all.into_iter().enumerate() {
            weigh(&mut grams, documents, |gram| found_in[gram]);
            grams
                .into_iter()
                .for_each(|(gram, weight)| postings.entry(gram).or_default().push((at, weight)));
        }
        Self {
            documents,
            shortest_run,
            postings,
        }
    }

    /// How like each document a text is, from 0 to 1.
    pub fn likeness(&self, text: &str) -> Vec<f32> {
        let start = &text[..text.floor_char_boundary(MAX_CHARACTERS)];
        let mut grams = grams(start, self.shortest_run);
        let mut scores = vec![0.0; self.documents];
        weigh(&mut grams, self.documents, |gram| {
            self.postings.get(gram).map_or(0, Vec::len)
        });
        for (gram, weight) in grams {
            self.postings
                .get(&gram)
                .into_iter()
                .flatten()
                .for_each(|(at, own)| scores[*at] += weight * own);
        }
        scores
    }
}
