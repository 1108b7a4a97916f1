//! Makes an image fit for a model: upright, and small enough for every client.
//!
//! It is always encoded anew, so that only pixels leave, and no metadata or appended bytes.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::gif::GifDecoder;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{CompressionType, FilterType as PngFilter, PngDecoder, PngEncoder};
use image::codecs::webp::WebPDecoder;
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{
    AnimationDecoder, DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, RgbImage,
};
use serde::{Deserialize, Serialize};

const FORMATS: [ImageFormat; 4] = [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP];
const MAX_PIXELS: u64 = 120_000_000;
/// Models scale a longer side down themselves, and some refuse one over 2,000 pixels.
const MAX_SIDE: u32 = 1568;
/// As base64, this stays under a megabyte.
const MAX_ENCODED_BYTES: usize = 740_000;
const JPEG_QUALITY: u8 = 85;

#[derive(Serialize, Deserialize)]
pub struct Picture {
    pub image: Encoded,
    /// The file's own size, once it is upright.
    pub width: u32,
    pub height: u32,
    pub is_animated: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Encoded {
    /// In base64.
    pub data: String,
    pub height: u32,
    pub media_type: String,
    pub width: u32,
}

pub fn is_image(start: &[u8]) -> bool {
    image::guess_format(start).is_ok_and(|format| FORMATS.contains(&format))
}

pub fn prepare(bytes: &[u8]) -> Result<Picture, String> {
    let format = image::guess_format(bytes).map_err(cause)?;
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(cause)?;
    let (mut width, mut height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(format!("it has {width} x {height} pixels, and the limit is {} million", MAX_PIXELS / 1_000_000));
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = within(MAX_SIDE, DynamicImage::from_decoder(decoder).map_err(cause)?);
    image.apply_orientation(orientation);
    if let Orientation::Rotate90 | Orientation::Rotate270 | Orientation::Rotate90FlipH | Orientation::Rotate270FlipH =
        orientation
    {
        (width, height) = (height, width);
    }
    let image = encode(image, format != ImageFormat::Jpeg).map_err(cause)?;
    Ok(Picture { image, width, height, is_animated: is_animated(bytes, format).unwrap_or(false) })
}

/// A library's own words could quote the file.
fn cause(error: ImageError) -> String {
    match error {
        ImageError::Limits(_) => "it takes too much memory to decode",
        ImageError::Unsupported(_) => "it uses a feature of its format that is not supported",
        _ => "it is damaged or cut short",
    }
    .into()
}

fn within(side: u32, mut image: DynamicImage) -> DynamicImage {
    let longest = image.width().max(image.height());
    // Averaging is quick and takes no memory. The better filter then keeps text sharp.
    if longest > 2 * side {
        image = image.thumbnail(2 * side, 2 * side);
    }
    if longest > side { image.resize(side, side, FilterType::CatmullRom) } else { image }
}

/// PNG keeps a screenshot's text crisp. A photograph, and whatever is too large as a PNG, becomes a JPEG.
fn encode(image: DynamicImage, prefers_png: bool) -> ImageResult<Encoded> {
    let encoded = |bytes: &[u8], format: ImageFormat, image: &DynamicImage| Encoded {
        data: BASE64_STANDARD.encode(bytes),
        media_type: format.to_mime_type().into(),
        width: image.width(),
        height: image.height(),
    };
    let mut bytes = Vec::new();
    if prefers_png {
        let plain: DynamicImage = if image.has_alpha() { image.to_rgba8().into() } else { image.to_rgb8().into() };
        plain.write_with_encoder(PngEncoder::new_with_quality(
            &mut bytes,
            CompressionType::Default,
            PngFilter::Adaptive,
        ))?;
        if bytes.len() <= MAX_ENCODED_BYTES {
            return Ok(encoded(&bytes, ImageFormat::Png, &image));
        }
    }
    let mut image = on_white(image);
    loop {
        bytes.clear();
        image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
        if bytes.len() <= MAX_ENCODED_BYTES {
            return Ok(encoded(&bytes, ImageFormat::Jpeg, &image));
        }
        image = within(image.width().max(image.height()) * 3 / 4, image);
    }
}

/// JPEG has no transparency.
fn on_white(image: DynamicImage) -> DynamicImage {
    let source = image.into_rgba8();
    let blended = RgbImage::from_fn(source.width(), source.height(), |x, y| {
        let [red, green, blue, alpha] = source.get_pixel(x, y).0.map(u32::from);
        [red, green, blue].map(|color| ((color * alpha + 255 * (255 - alpha)) / 255) as u8).into()
    });
    blended.into()
}

fn is_animated(bytes: &[u8], format: ImageFormat) -> ImageResult<bool> {
    let file = Cursor::new(bytes);
    match format {
        ImageFormat::Png => PngDecoder::new(file)?.is_apng(),
        ImageFormat::WebP => Ok(WebPDecoder::new(file)?.has_animation()),
        ImageFormat::Gif => Ok(GifDecoder::new(file)?.into_frames().nth(1).is_some()),
        _ => Ok(false),
    }
}
