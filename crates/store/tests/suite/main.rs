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

/// Makes one more test of each, on PostgreSQL behind PgBouncer in transaction mode.
macro_rules! through_pooler {
    ($($test:ident),+ $(,)?) => {
        mod components_pgbouncer {
            $(#[tokio::test] #[ignore = "components: needs PostgreSQL and PgBouncer"] async fn $test() {
                super::$test(crate::support::Place::pooled().await).await
            })+
        }
    };
}

mod approvals;
mod cancel;
mod commits;
mod costs;
#[path = "../../../../tests/library/support/dying.rs"]
mod dying;
mod follow;
mod format;
mod interruption;
mod keys;
mod managed_pools;
mod pools;
mod released_faults;
mod resume;
mod routers;
mod sessions;
mod slow;
mod support;
#[path = "../../../../tests/library/support/topics.rs"]
#[allow(dead_code, reason = "the library's tests use the rest")]
mod topics;
mod upkeep;
