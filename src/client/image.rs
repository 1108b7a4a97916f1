//! An image, as `fs_read` gives it.

use serde::Deserialize;

#[derive(Deserialize)]
pub struct ShownImage {
    pub image: Encoded,
    width: u32,
    height: u32,
    #[serde(default)]
    animated: bool,
}

#[derive(Deserialize)]
pub struct Encoded {
    /// In base64.
    pub data: String,
    pub media_type: String,
    width: u32,
    height: u32,
}

impl ShownImage {
    /// Gives both sizes, so that a position in what is shown can be turned into one in the file.
    pub fn describe(&self) -> String {
        let Self { image, width, height, animated } = self;
        let mut text = format!("An image of {width} x {height} pixels");
        if (image.width, image.height) != (*width, *height) {
            text += &format!(", scaled to {} x {}", image.width, image.height);
        }
        text + if *animated { ". It is animated, and this is its first frame." } else { "." }
    }
}
