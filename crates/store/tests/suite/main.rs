//! One suite for both stores. Each test runs on SQLite, and among the components on PostgreSQL.

/// Makes two tests of each `async fn(Place)`.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test] async fn $test() { super::$test(crate::support::Place::sqlite()).await })+
        }
        mod components_postgres {
            $(#[tokio::test] #[ignore = "components: needs PostgreSQL"] async fn $test() {
                super::$test(crate::support::Place::postgres().await).await
            })+
        }
    };
}

mod approvals;
mod commits;
#[path = "../../../../tests/library/support/dying.rs"]
mod dying;
mod format;
mod interruption;
mod keys;
mod pools;
mod released_faults;
mod resume;
mod sessions;
mod support;
mod upkeep;
