//! `fs_read` of images and PDFs.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use image::{ImageEncoder, ImageFormat, Rgb, RgbImage};

use crate::support::*;

/// Red on the left, and blue on the right.
fn flag(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, _| if x < width / 2 { Rgb([255, 0, 0]) } else { Rgb([0, 0, 255]) })
}

fn encoded(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn decoded(data: &Value) -> RgbImage {
    image::load_from_memory(&BASE64_STANDARD.decode(text(data)).unwrap()).unwrap().into_rgb8()
}

/// A PDF with these content streams as its pages.
fn pdf(pages: &[String], trailer: &str) -> String {
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 3 + 2 * page)).collect();
    let font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>>>";
    let mut objects =
        vec!["<</Type/Catalog/Pages 2 0 R>>".into(), format!("<</Type/Pages/Kids[{kids}]/Count {}>>", pages.len())];
    for page in pages {
        objects.push(format!(
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]{font}/Contents {} 0 R>>",
            objects.len() + 2
        ));
        objects.push(format!("<</Length {}>>\nstream\n{page}\nendstream", page.len()));
    }
    let mut file = String::from("%PDF-1.4\n");
    let mut table = format!("xref\n0 {}\n0000000000 65535 f \n", objects.len() + 1);
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!(
        "{file}{table}trailer\n<</Size {}/Root 1 0 R{trailer}>>\nstartxref\n{}\n%%EOF\n",
        objects.len() + 1,
        file.len()
    )
}

fn page_of(lines: &str) -> String {
    format!("BT /F 10 Tf 12 TL 50 700 Td {} ET", lines.lines().map(|line| format!("({line})' ")).collect::<String>())
}

#[test]
fn an_image_comes_as_an_image_of_its_pixels_alone() {
    let world = World::new();
    let mut mcp = world.mcp(&[]);
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP] {
        world.write("picture", [encoded(&flag(32, 16), format), b"swordfish".into()].concat());
        let id = mcp.begin("fs_read", json!({ "path": "picture" }));
        let content = mcp.result(id)["content"].take();
        assert_eq!(
            (&content[0]["text"], &content[1]["type"]),
            (&json!("An image of 32 x 16 pixels."), &json!("image"))
        );
        let bytes = BASE64_STANDARD.decode(text(&content[1]["data"])).unwrap();
        assert_eq!(content[1]["mimeType"], image::guess_format(&bytes).unwrap().to_mime_type());
        assert!(!bytes.ends_with(b"swordfish"));
        let shown = decoded(&content[1]["data"]);
        assert!(shown[(2, 8)][0] > 240 && shown[(30, 8)][2] > 240, "{format:?}");
    }
    assert!(world.cli(&["call", "fs_read", r#"{"path": "picture"}"#]).ok().starts_with("An image of 32 x 16 pixels."));
    assert_eq!(world.sh("grep -rl iVBORw0KGgo ../home || true"), "");
}

#[test]
fn a_large_photograph_is_scaled_and_turned_upright() {
    let world = World::new();
    let mut bytes = Vec::new();
    let mut encoder = JpegEncoder::new(&mut bytes);
    // One tag: the camera was turned, so the picture is to be turned clockwise.
    encoder.set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into()).unwrap();
    encoder.encode_image(&flag(3920, 20)).unwrap();
    world.write("photo.jpg", bytes);
    let result = world.agent().result("fs_read", json!({ "path": "photo.jpg" }));
    assert_eq!((&result["width"], &result["height"]), (&json!(20), &json!(3920)));
    let shown = decoded(&result["image"]["data"]);
    assert_eq!(shown.dimensions(), (8, 1568));
    assert!(shown[(4, 10)][0] > 240 && shown[(4, 1560)][2] > 240);
}

#[test]
fn a_pdf_comes_as_text_by_page() {
    let world = World::new();
    let mut pages = vec![
        r"BT /F 10 Tf 50 700 Td [(Caf\351)-300(o)20(pen)]TJ 0 -12 Td (a)Tj 100 0 Td (b)Tj ET".to_owned(),
        "BI /W 1 /H 1 /BPC 8 /CS /G ID x EI".into(),
    ];
    pages.extend((3..=60).map(|page| page_of(&format!("text {page}"))));
    world.write("a.pdf", pdf(&pages, ""));
    let agent = world.agent();
    let read = |pages: Value| agent.result("fs_read", json!({ "path": "a.pdf", "pages": pages }));
    assert_eq!(read(json!(1))["content"], "[Page 1 of 60]\nCafé open\na  b\n");
    assert!(text(&read(json!("2"))["content"]).contains("as a scan does"));
    let first = read(Value::Null);
    assert_eq!(
        [&first["pages"], &first["next_pages"], &first["page_count"]],
        [&json!("1-50"), &json!("51-60"), &json!(60)]
    );
    let last = read(json!("59-"));
    assert_eq!(last["content"], "[Page 59 of 60]\ntext 59\n[Page 60 of 60]\ntext 60\n");
    assert!(last["next_pages"].is_null());
    assert!(
        agent.fails("fs_read", json!({ "path": "a.pdf", "pages": "61" }), "invalid_arguments").contains("60 pages")
    );
    for (path, pages) in [("a.pdf", "0"), ("a.pdf", "3-2"), ("a.pdf", "1,2"), ("README.md", "1")] {
        expect(&agent.call("fs_read", json!({ "path": path, "pages": pages })), "denied");
    }
    let field = "/Annots[<</Subtype/Widget/T(Name)/V<FEFF005A006F00EB>>>]/Contents";
    world.write("form.pdf", pdf(&[page_of("Who?")], "").replace("/Contents", field));
    assert_eq!(
        agent.result("fs_read", json!({ "path": "form.pdf" }))["content"],
        "[Page 1 of 1]\nWho?\n[Field Name] Zoë\n"
    );
    let said = world.mcp(&[]).call("fs_read", json!({ "path": "a.pdf" })).unwrap();
    assert!(said.ends_with("text 50\n\n[For the later pages, call fs_read with pages=\"51-60\".]"), "{said}");
}

#[test]
fn a_pdf_gets_the_placeholders_labels_and_sanitizers_of_any_read() {
    let policy = "[sanitizer.mails]\nbuiltin = \"emails\"\non = \"result\"\ntools = [\"fs_read\"]\nfrom = \"confidential\"\nto = \"internal\"";
    let world = World::with_policy(policy);
    let token = format!("{}_{}", "ghp", "Zq8mK2vT9xLp4RbN7cWy3HdF6sJa1GeU5oXi");
    let tail = "x7Qk2LmP9vRt4WzB8nYc3HdF6sJa1GeU5oXiTq0K";
    let key = private_key().replace("\n-----END", &format!("\n{tail}\n-----END"));
    let (start, end) = key.split_at(key.find(tail).unwrap());
    let file = pdf(&[page_of(&format!("ann@example.com\nuse {token}\n{start}")), page_of(end)], "");
    world.write("a.pdf", &file);
    world.write("confidential/a.pdf", &file);
    world.write("a.png", encoded(&flag(2, 2), ImageFormat::Png));
    let agent = world.agent();
    let content = |args| agent.result("fs_read", args)["content"].to_string();
    let all = content(json!({ "path": "a.pdf" }));
    assert!(all.contains("ann@example.com\\nuse ghp_") && !all.contains(&token), "{all}");
    let second = content(json!({ "path": "a.pdf", "pages": 2 }));
    assert!(second.contains("-----END") && !second.contains(tail), "{second}");
    assert!(!content(json!({ "path": "a.pdf", "sanitizer": "mails" })).contains("ann@"));
    agent.fails("fs_read", json!({ "path": "a.png", "sanitizer": "mails" }), "binary_file");
    assert!(
        text(&agent.done("fs_read", json!({ "path": "confidential/a.pdf" }))["message"]).contains("now confidential")
    );
}

#[test]
fn a_file_that_cannot_be_shown_says_why() {
    let world = World::new();
    let png = encoded(&flag(64, 64), ImageFormat::Png);
    let mut vast = encoded(&flag(2, 2), ImageFormat::Gif);
    vast[6..10].fill(0xFF);
    // Each round of run-length decoding makes the first two bytes 64 times as many, and unwraps its own end mark.
    let filters = format!("<</Filter[/ASCIIHexDecode{}]/Length", "/RunLengthDecode".repeat(6));
    let bomb = pdf(&["8181 0806040200 808080808080>".into()], "").replace("<</Length", &filters);
    let hash = "ab".repeat(32);
    let lock = format!("/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{hash}>/U<{hash}>>>");
    let agent = world.agent();
    for (path, bytes, cause) in [
        ("cut.png", png[..png.len() / 2].to_vec(), "damaged"),
        ("vast.gif", vast, "65535 x 65535"),
        ("junk.pdf", b"%PDF-1.7\n\xff\0junk".to_vec(), "damaged"),
        ("locked.pdf", pdf(&[page_of("a")], &lock).into(), "needs a password"),
        ("bomb.pdf", bomb.into(), "takes more than"),
        ("a.bmp", b"BM\0\0".to_vec(), "a binary file"),
    ] {
        world.write(path, bytes);
        let message = agent.fails("fs_read", json!({ "path": path }), "binary_file");
        assert!(message.contains(cause), "{message}");
    }
    world.write("page.pdf", pdf(&["zz".into()], "").replace("<</Length", "<</Filter/ASCIIHexDecode/Length"));
    let content = agent.result("fs_read", json!({ "path": "page.pdf" }))["content"].take();
    assert_eq!(content, "[Page 1 of 1 is damaged, so text may be missing]\n");
    for note in ["GIF89a is a format\n", "%PDF-1.7 opens a PDF\n"] {
        world.write("note", note);
        assert_eq!(agent.result("fs_read", json!({ "path": "note" }))["content"], note);
    }
}
