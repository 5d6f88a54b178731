//! One caller's place in a job's log.

use std::sync::atomic::Ordering;

use super::{Job, JobEnd, Log, Step, Update};

pub(crate) enum News {
    /// More of a text that may be the answer.
    Text(String),
    /// The text so far was said on the way, and another begins.
    Break,
    Step(Step),
    End(JobEnd),
}

/// What a caller lacks of a final text, after what it has been sent.
pub(crate) enum Rest<'a> {
    /// It goes on from there.
    More(&'a str),
    /// What was sent was said on the way, and this follows it.
    Apart(&'a str),
    /// What was sent is void.
    Instead(&'a str),
}

pub(crate) struct Follower {
    pub job: Job,
    place: Place,
    hangs_up: bool,
}

#[derive(Default)]
struct Place {
    read: usize,
    /// The text since the last break.
    sent: String,
    is_set_aside: bool,
}

impl Follower {
    /// The run goes on without it.
    pub(crate) fn watching(job: Job) -> Self {
        Self {
            job,
            place: Place::default(),
            hangs_up: false,
        }
    }

    /// Dropping the last of these hangs up on the run.
    pub(crate) fn attending(job: Job) -> Self {
        job.attendees.fetch_add(1, Ordering::Relaxed);
        let mut follower = Self::watching(job);
        follower.hangs_up = true;
        follower
    }

    /// It is safe to cancel.
    pub(crate) async fn next(&mut self) -> News {
        loop {
            let read = self.place.read;
            let has_news = |log: &Log| log.updates.len() > read || log.end.is_some();
            let Ok(log) = self.job.log.wait_for(has_news).await else {
                return News::End(JobEnd::CutOff);
            };
            if let Some(news) = self.place.advance(&log) {
                return news;
            }
        }
    }

    pub(crate) fn rest<'a>(&self, whole: &'a str) -> Rest<'a> {
        match whole.strip_prefix(&self.place.sent) {
            Some(more) => Rest::More(more),
            None if self.place.is_set_aside => Rest::Apart(whole),
            None => Rest::Instead(whole),
        }
    }
}

impl Place {
    fn advance(&mut self, log: &Log) -> Option<News> {
        let unread = &log.updates[self.read..];
        let news = match unread.first() {
            None => return log.end.clone().map(News::End),
            Some(Update::Text(_)) => return Some(self.text_in(unread)),
            Some(Update::Step(step)) => Some(News::Step(step.clone())),
            Some(Update::SetAside) => {
                self.is_set_aside = true;
                None
            }
            Some(Update::Spoilt) => {
                self.is_set_aside = false;
                None
            }
        };
        self.read += 1;
        news
    }

    /// All the text that has come in a row, so that a slow reader catches up.
    fn text_in(&mut self, unread: &[Update]) -> News {
        if std::mem::take(&mut self.is_set_aside) {
            self.sent.clear();
            return News::Break;
        }
        let mut text = String::new();
        for update in unread {
            let Update::Text(more) = update else { break };
            text += more;
            self.read += 1;
        }
        self.sent += &text;
        News::Text(text)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let was_last = self.hangs_up && self.job.attendees.fetch_sub(1, Ordering::Relaxed) == 1;
        if was_last && self.job.ended().is_none() {
            self.job.canceller.hang_up();
        }
    }
}
