//! The downloader, against a server of its own on the loopback interface.

use nn_models::hub::Hub;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::thread::{self, JoinHandle};

const WHOLE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\nwhole";
const HALF: &str = "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf";

/// Answers one request, and then hangs up or stays silent. Gives its address, and the request.
fn serve(answer: &'static str, hangs_up: bool) -> (String, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        stream.write_all(answer.as_bytes()).unwrap();
        if !hangs_up {
            let _ = stream.read(&mut [0]);
        }
        request.join("\n")
    });
    (endpoint, server)
}

fn hub(endpoint: &str, home: &Path, others: &[(&str, &str)]) -> Hub {
    let variables =
        [&[("HF_ENDPOINT", endpoint), ("HF_HOME", home.to_str().unwrap())], others].concat();
    let lookup = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.to_owned());
    Hub::from_variables(lookup).unwrap()
}

#[test]
fn a_download_carries_the_token_and_is_kept_in_hf_home() {
    for (variables, token) in [(&[][..], "from-file"), (&[("HF_TOKEN", "given")], "given")] {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("token"), "from-file\n").unwrap();
        let (endpoint, server) = serve(WHOLE, true);
        let hub = hub(&endpoint, home.path(), variables);
        let path = hub.file("owner/name", "file").unwrap();
        assert_eq!(path, home.path().join("nn/models/owner/name/file"));
        assert_eq!(fs::read(&path).unwrap(), b"whole");
        let request = server.join().unwrap();
        assert!(request.starts_with("GET /owner/name/resolve/main/file "), "{request}");
        assert!(request.contains(&format!("Bearer {token}")), "{request}");
        // The server is gone by now.
        assert_eq!(hub.file("owner/name", "file").unwrap(), path);
    }
}

#[test]
fn what_hugging_faces_tools_have_downloaded_is_used() {
    let home = tempfile::tempdir().unwrap();
    let model = home.path().join("hub/models--owner--name");
    for (file, text) in [("refs/main", "abc"), ("snapshots/abc/file", "theirs")] {
        fs::create_dir_all(model.join(file).parent().unwrap()).unwrap();
        fs::write(model.join(file), text).unwrap();
    }
    let path = hub(&serve(WHOLE, true).0, home.path(), &[]).file("owner/name", "file").unwrap();
    assert_eq!(fs::read(path).unwrap(), b"theirs");
}

#[test]
fn a_download_from_before_hf_home_was_set_is_used_whatever_the_time_limit() {
    let [home, caches] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let path = caches.path().join("nn/models/owner/name/file");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "earlier").unwrap();
    let variables =
        [("XDG_CACHE_HOME", caches.path().to_str().unwrap()), ("HF_HUB_DOWNLOAD_TIMEOUT", "-1")];
    let hub = hub(&serve(WHOLE, true).0, home.path(), &variables);
    assert_eq!(hub.file("owner/name", "file").unwrap(), path);
    let error = hub.file("owner/name", "other").unwrap_err().to_string();
    assert!(error.contains("must be a number of seconds, not \"-1\""), "{error}");
}

#[test]
fn the_shards_that_an_index_lacks_are_downloaded_beside_it() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("nn/models/owner/name");
    let index = folder.join("model.safetensors.index.json");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("first"), "kept").unwrap();
    let (endpoint, server) = serve(WHOLE, true);
    let hub = hub(&endpoint, home.path(), &[]);
    fs::write(&index, r#"{"weight_map": {"a": "../first"}}"#).unwrap();
    assert!(hub.weights("owner/name").unwrap_err().to_string().contains("not the name of a file"));
    fs::write(&index, r#"{"weight_map": {"a": "first", "b": "second", "c": "second"}}"#).unwrap();
    assert_eq!(hub.weights("owner/name").unwrap(), index);
    assert!(server.join().unwrap().starts_with("GET /owner/name/resolve/main/second "));
    assert_eq!(fs::read(folder.join("second")).unwrap(), b"whole");
}

#[test]
fn a_failed_download_says_why_and_leaves_no_file() {
    for (answer, hangs_up, seconds, cause) in [
        ("", false, "1", "nothing came for 1s"),
        (HALF, false, "0.5", "nothing came for 500ms"),
        (HALF, true, "60", "cannot download"),
        ("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n", true, "60", "HF_TOKEN"),
    ] {
        let home = tempfile::tempdir().unwrap();
        let (endpoint, _) = serve(answer, hangs_up);
        let hub = hub(&endpoint, home.path(), &[("HF_HUB_DOWNLOAD_TIMEOUT", seconds)]);
        let error = hub.file("owner/name", "file").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(fs::read_dir(home.path().join("nn/models/owner/name")).unwrap().count(), 0);
    }
}
