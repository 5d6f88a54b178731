//! Assertions on what people read.

#[track_caller]
pub fn assert_has(text: impl std::fmt::Display, present: &[&str], absent: &[&str]) {
    let text = text.to_string();
    present
        .iter()
        .for_each(|wanted| assert!(text.contains(wanted), "`{wanted}` is missing from:\n{text}"));
    absent.iter().for_each(|unwanted| {
        assert!(
            !text.contains(unwanted),
            "`{unwanted}` should not be in:\n{text}"
        )
    });
}
