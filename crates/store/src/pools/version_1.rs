//! The pools of a store of version 1, which kept each window of a balance in a row of its own.

use handoff_runtime::Window;
use handoff_runtime::internal::store::balance_id;

use super::books::Books;
use crate::fault::Fault;
use crate::parse;
use crate::sql::{Sql, statement};

/// How many rows are moved at a time.
const PAGE: usize = 1000;

/// A pool's name, its key, its window and when that ends.
type OldId = (String, Option<String>, Option<Window>, Option<i64>);

pub(crate) async fn move_rows_of_version_1(sql: &mut Sql) -> Result<(), Fault> {
    let rows: Vec<(String, String, String)> =
        statement("SELECT id, spent, held FROM handoff_pools_1 ORDER BY ends")
            .all(sql)
            .await?;

    for page in rows.chunks(PAGE) {
        let mut windows = Vec::new();
        for (old_id, spent, held) in page {
            let (name, key, per, ends): OldId = parse(old_id)?;
            windows.push((
                balance_id(&name, key.as_deref()),
                per,
                ends,
                parse(spent)?,
                parse(held)?,
            ));
        }

        let mut books = Books::lock(sql, windows.iter().map(|(id, ..)| &**id).collect()).await?;
        for (id, per, ends, spent, held) in &windows {
            books
                .of(id)
                .balance
                .add_window_of_version_1(*per, *ends, *spent, *held);
        }
        books.save(sql).await?;
    }
    sql.run_script("DELETE FROM handoff_holds; DROP TABLE handoff_pools_1")
        .await?;
    Ok(())
}
