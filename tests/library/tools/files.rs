use handoff::tools::Files;
use serde_json::json;

use super::{assert_fails, drive};

#[tokio::test]
async fn files_are_written_edited_listed_and_read_in_pages() {
    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join("dos.txt"), "\u{feff}one\r\ntwo\r\ntwo\r\n").unwrap();
    std::fs::write(
        root.path().join("long.txt"),
        format!("{}\nEND", "x".repeat(70_000)),
    )
    .unwrap();
    let calls = [
        (
            "notes_write",
            json!({"path": "a/b/new.txt", "content": "héllo"}),
        ),
        (
            "notes_edit",
            json!({"path": "dos.txt", "old": "two", "new": "2"}),
        ),
        (
            "notes_edit",
            json!({"path": "dos.txt", "old": "one\ntwo", "new": "1\n2"}),
        ),
        ("notes_list", json!({})),
        ("notes_read", json!({"path": "a/b/new.txt"})),
        ("notes_read", json!({"path": "long.txt"})),
        ("notes_read", json!({"path": "long.txt", "line": 2})),
        ("notes_read", json!({"path": "a"})),
    ];
    let (_, results) = drive(Files::new("notes", root.path()).write(true).build(), &calls).await;
    assert_fails(&results[1], "occurs 2 times");
    assert_eq!(
        std::fs::read_to_string(root.path().join("dos.txt")).unwrap(),
        "\u{feff}1\r\n2\r\ntwo\r\n"
    );
    assert_eq!(
        [&results[3].0, &results[4].0, &results[6].0],
        ["a/\ndos.txt\nlong.txt", "héllo", "END"]
    );
    assert!(results[5].0.ends_with("[cut: there is more from line 2]"));
    assert_fails(&results[7], "not a plain file");
    let names: Vec<_> = Files::new("notes", root.path())
        .build()
        .iter()
        .map(|tool| tool.spec().name().to_owned())
        .collect();
    assert_eq!(names, ["notes_read", "notes_list"]);
}

#[cfg(unix)]
#[tokio::test]
async fn no_path_or_link_leaves_the_root_and_a_write_replaces_the_file_whole() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let outer = tempfile::tempdir().unwrap();
    let (root, secret) = (outer.path().join("root"), outer.path().join("secret"));
    std::fs::create_dir(&root).unwrap();
    std::fs::write(&secret, "OUTSIDE").unwrap();
    symlink(&secret, root.join("absolute")).unwrap();
    symlink("..", root.join("up")).unwrap();
    symlink("../made", root.join("dangling")).unwrap();
    let tools = Files::new("f", &root).write(true).build();
    for path in [
        "../secret",
        secret.to_str().unwrap(),
        "absolute",
        "up/secret",
        "up/new/file",
        "dangling",
    ] {
        let calls = [
            ("f_read", json!({"path": path})),
            ("f_write", json!({"path": path, "content": "x"})),
            ("f_list", json!({"path": path})),
        ];
        drive(tools.clone(), &calls)
            .await
            .1
            .iter()
            .for_each(|result| assert_fails(result, "outside the folder"));
    }
    assert_eq!(
        (
            std::fs::read_dir(outer.path()).unwrap().count(),
            std::fs::read_to_string(&secret).unwrap()
        ),
        (2, "OUTSIDE".into())
    );

    let script = root.join("script");
    std::fs::write(&script, "old").unwrap();
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o750)).unwrap();
    let reader = std::fs::File::open(&script).unwrap();
    drive(
        tools,
        &[("f_write", json!({"path": "script", "content": "new"}))],
    )
    .await;
    assert_eq!(
        [
            std::io::read_to_string(reader).unwrap(),
            std::fs::read_to_string(&script).unwrap()
        ],
        ["old", "new"]
    );
    assert_eq!(
        script.metadata().unwrap().permissions().mode() & 0o777,
        0o750
    );
}
