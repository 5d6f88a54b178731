//! The one owner whose requests outnumber all other evidence, if there is such an owner.

use foldhash::HashMap;

use crate::lesson::Lesson;

pub(crate) enum MainOwner {
    Nobody,
    /// Runs with no owner count as one owner's.
    Is(Option<String>),
}

impl MainOwner {
    pub(crate) fn of(lessons: &[Lesson]) -> Self {
        let mut by_owner = HashMap::<&Option<String>, usize>::default();
        for lesson in lessons.iter().filter(|lesson| lesson.teacher.is_model()) {
            *by_owner.entry(&lesson.owner).or_default() += 1;
        }
        let evidence = lessons.iter().filter(|lesson| lesson.teacher.is_evidence());
        let half = evidence.count() / 2;
        match by_owner.into_iter().find(|(_, count)| *count > half) {
            Some((owner, _)) => Self::Is(owner.clone()),
            None => Self::Nobody,
        }
    }

    pub(crate) fn has_taught(&self, lesson: &Lesson) -> bool {
        matches!(self, Self::Is(owner) if lesson.teacher.is_model() && lesson.owner == *owner)
    }

    /// Whether there is a main owner, and this is evidence from anyone else.
    pub(crate) fn outnumbers(&self, lesson: &Lesson) -> bool {
        matches!(self, Self::Is(_)) && lesson.teacher.is_evidence() && !self.has_taught(lesson)
    }
}
