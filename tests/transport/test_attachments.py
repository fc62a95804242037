import pytest
from aiohttp import web

from tests.support.app import status

PNG = b"\x89PNG\r\n\x00\xff--"


def send(project, app, references, **request):
    project.write("set/rows.jsonl", [{"id": n, "image": each, "expected": "x"} for n, each in enumerate(references)])
    keys = {"format": "multipart", "fields": {"row": "{{ id }}"}, "files": {"upload": "image"}} | request
    done = project.call(
        app, request=keys, headers={"Authorization": "Bearer target-key"}, suite={"dataset": "set/rows.jsonl"}
    )
    return done, {int(seen.form[0][3]): seen.form[1:] for seen in app.seen}


def test_local_files_must_be_inside_the_datasets_folder_or_a_root(project, app):
    for name in ("set/img/a é.png", "set/.env", "shared/b.pdf", "private.txt"):
        project.write(name, PNG)
    (project.path / "set/link.txt").symlink_to(project.path / "private.txt")
    refused = ["../private.txt", str(project.path / "private.txt"), "link.txt", ".env", "absent.png"]
    _, parts = send(project, app, [["img/a é.png", "b.pdf"], None, *refused], file_root="shared")
    assert parts == {0: [("upload", "a é.png", "image/png", PNG), ("upload", "b.pdf", "application/pdf", PNG)], 1: []}
    assert project.column("outputs", "status") == ["ok"] * 2 + ["error"] * 5
    send(project, app, refused)[0].refused("outside the dataset's folder", "file_root")


def test_a_download_carries_none_of_the_targets_credentials(project, app, other_app):
    replies = {
        "/old.jpg": lambda: status(302, Location="/new"),
        "/new": lambda: web.Response(body=PNG, content_type="image/png"),
    }
    other_app.reply = lambda seen: replies.get(seen.path, lambda: status(404))()
    _, parts = send(project, app, [f"{other_app.url}/old.jpg?signed=1", f"{other_app.url}/absent"])
    assert parts == {0: [("upload", "old.jpg", "image/png", PNG)]}
    assert "HTTP 404" in project.column("outputs", "error")[1]
    assert not any("Authorization" in seen.headers for seen in other_app.seen)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_s3_uris_and_keys(project, app, s3):
    s3.put_object(Bucket="files", Key="2026/a.png", Body=PNG)
    _, parts = send(project, app, ["s3://files/2026/a.png", "a.png", "absent.png"], file_root="s3://files/2026")
    assert parts == dict.fromkeys((0, 1), [("upload", "a.png", "image/png", PNG)])  # noqa: RUF024
    assert "NoSuchKey" in project.column("outputs", "error")[2]
