//! One version of a router, as a store keeps it.

use serde::{Deserialize, Serialize};

use crate::classifier::{Classifier, StoredClassifier};
use crate::gates::measure;
use crate::lesson::{Lesson, Teacher};

/// A classifier, and what it holds for. `C` is its stored form while it is read or written.
#[derive(Serialize, Deserialize)]
pub struct Trained<C = Classifier> {
    /// A digest of the lessons that were gathered for it.
    pub sample: String,
    /// A digest of all that the model chooses by, when it was fitted.
    pub menu: String,
    /// A digest of the embedder's name, if that is a service.
    pub embedder: Option<String>,
    /// The model's decisions in runs from before this time, in milliseconds since 1970, no longer teach.
    pub since: i64,
    /// The agreement that was asked for.
    pub agreement: f64,
    /// What it has learned.
    pub classifier: C,
}

/// What a version was fitted to, and how well it does. It holds nothing that a user wrote.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    /// The distinct texts.
    pub examples: usize,
    /// The lessons from the model.
    pub decisions: usize,
    /// Those from people.
    pub corrections: usize,
    /// Those from a file.
    pub cases: usize,
    /// The share of requests that it would decide.
    pub coverage: f64,
    /// The share of those on which it would agree with its teacher.
    pub agreement: Option<f64>,
    /// What that should be.
    pub agreement_asked: f64,
}

impl<C> Trained<C> {
    fn with<D>(&self, classifier: D) -> Trained<D> {
        Trained {
            sample: self.sample.clone(),
            menu: self.menu.clone(),
            embedder: self.embedder.clone(),
            since: self.since,
            agreement: self.agreement,
            classifier,
        }
    }
}

impl Trained {
    /// As JSON.
    pub fn pack(&self) -> String {
        serde_json::to_string(&self.with(self.classifier.pack())).unwrap_or_default()
    }

    /// Nothing if the text is damaged.
    pub fn unpack(text: &str) -> Option<Self> {
        let stored: Trained<StoredClassifier> = serde_json::from_str(text).ok()?;
        let terms = stored.with(());
        Some(terms.with(stored.classifier.unpack()?))
    }

    /// The same, fitted anew without some of its lessons. Nothing if none is left.
    pub fn without(&self, is_gone: impl Fn(&Lesson) -> bool) -> Option<Self> {
        let earlier = &self.classifier;
        let mut lessons = earlier.lessons.clone();
        lessons.retain(|lesson| !is_gone(lesson));
        let classifier = Classifier::fit(earlier.targets.clone(), lessons, &earlier.vectors())?;
        Some(Self {
            sample: String::new(),
            ..self.with(classifier)
        })
    }

    /// Its figures, from trials of lessons that neither the fit nor the gates had seen.
    pub fn summary(&self) -> Summary {
        let classifier = &self.classifier;
        let count = |is_counted: fn(Teacher) -> bool| {
            let lessons = classifier.lessons.iter();
            lessons.filter(|lesson| is_counted(lesson.teacher)).count()
        };
        let (coverage, agreement) = measure(classifier, self.agreement);
        Summary {
            examples: classifier.examples.count(),
            decisions: count(Teacher::is_model),
            corrections: count(|teacher| teacher == Teacher::Person),
            cases: count(|teacher| teacher == Teacher::Case),
            coverage,
            agreement,
            agreement_asked: self.agreement,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::Vectors;

    fn trained() -> Trained {
        let lessons = [("up", "a"), ("down", "b")]
            .map(|(text, to)| Lesson::new(text, Some(to), Teacher::Case));
        let vectors = Vectors::from([
            ("up".into(), vec![1.0, 0.0]),
            ("down".into(), vec![0.0, 2.0]),
        ]);
        Trained {
            sample: String::new(),
            menu: String::new(),
            embedder: None,
            since: 0,
            agreement: 0.9,
            classifier: Classifier::fit(vec!["a".into(), "b".into()], lessons.into(), &vectors)
                .unwrap(),
        }
    }

    #[test]
    fn a_stored_version_reads_a_request_as_it_did_before() {
        let before = trained();
        let after = Trained::unpack(&before.pack()).unwrap();
        let [before, after] =
            [&before, &after].map(|trained| trained.classifier.read("upper", &[0.9, 0.2]).unwrap());
        assert_eq!((after.to, &after.scores), (Some("a"), &before.scores));
    }

    #[test]
    fn one_whose_parts_do_not_fit_together_is_refused() {
        let text = trained().pack();
        for (sound, damaged) in [
            (r#""rows":2"#, r#""rows":3"#),
            (r#""lesson":1"#, r#""lesson":9"#),
            (r#""targets":["a","b"]"#, r#""targets":["a"]"#),
            (r#""text":"down""#, r#""text":"up""#),
            (r#""numbers":""#, r#""numbers":"!"#),
        ] {
            assert!(
                Trained::unpack(&text.replacen(sound, damaged, 1)).is_none(),
                "{damaged}"
            );
        }
    }
}
