import type { Sharp } from 'sharp';
import { MODEL_IMAGE_TYPES, typeOfBytes } from './file-types.js';

/** A small file can unpack to gigabytes. This many pixels still admits a photo of 108 megapixels. */
const MAX_PIXELS = 150_000_000;
const JPEG_QUALITY = 85;

export interface ImageLimits {
  /** In pixels. */
  side: number;
  /** In characters of base64. */
  length: number;
}

interface Size {
  width: number;
  height: number;
}

export interface FittedImage {
  mimeType: string;
  /** As base64. It is absent if the original will do. */
  data?: string;
  /** What was done to the picture, each as the end of a sentence that starts "The image was". */
  changes: string[];
}

export type ImageOutcome = FittedImage | { problem: string } | { isUnknown: true };

const inPixels = ({ width, height }: Size) => `${width}x${height}`;

function scaled({ width, height }: Size, factor: number): Size {
  return { width: Math.max(1, Math.round(width * factor)), height: Math.max(1, Math.round(height * factor)) };
}

/** Makes one base64 image into one that models take, or says why that cannot be done. */
export async function fitImage(data: string, limits: ImageLimits): Promise<ImageOutcome> {
  const bytes = Buffer.from(data, 'base64');
  const mimeType = typeOfBytes(bytes);
  // Nothing else reaches sharp, which would also render an SVG. Whether a model takes it is for its provider to say.
  if (!mimeType) return { isUnknown: true };
  const canonical = bytes.toString('base64');
  const original = { mimeType, data: canonical === data ? undefined : canonical, changes: [] };
  if (mimeType === 'application/pdf') return original;

  const { default: sharp } = await import('sharp');
  // By default sharp also fails on warnings, which many sound photos cause.
  const image = sharp(bytes, { failOn: 'error', autoOrient: true, limitInputPixels: false });
  const header = await image.metadata().catch(() => undefined);
  // It only starts like an image, so nothing is known of it here either.
  if (!header) return { isUnknown: true };
  try {
    const { autoOrient: size, orientation = 1, pages = 1 } = header;
    if (size.width * size.height > MAX_PIXELS) return { problem: `it has ${inPixels(size)} pixels, which is too many` };

    const factor = Math.min(1, limits.side / Math.max(size.width, size.height));
    const isShortEnough = canonical.length <= limits.length;
    const isUpright = orientation === 1;
    if (factor === 1 && isShortEnough && isUpright && MODEL_IMAGE_TYPES.includes(mimeType)) {
      // Only decoding all of it shows that it is whole.
      await image.resize(16, 16, { fit: 'fill' }).raw().toBuffer();
      return original;
    }

    const tryLossless = isShortEnough && mimeType !== 'image/jpeg';
    const encoded = await encode(image, scaled(size, factor), limits.length, tryLossless);
    const [before, after] = [inPixels(size), inPixels(encoded.size)];
    const changes = [
      before !== after && `scaled from ${before} to ${after} pixels`,
      !isUpright && 'turned upright',
      pages > 1 && `reduced to the first of its ${pages} frames or pages`,
      encoded.mimeType !== mimeType && `converted from ${mimeType} to ${encoded.mimeType}`,
    ].filter((change) => change !== false);
    return { mimeType: encoded.mimeType, data: encoded.data, changes: changes.length ? changes : ['compressed'] };
  } catch {
    return { problem: 'it is corrupt' };
  }
}

/** PNG keeps small print sharp. What is too long as PNG becomes a JPEG, and only then loses more pixels. */
async function encode(image: Sharp, largest: Size, maxLength: number, tryLossless: boolean) {
  const resized = (size: Size) => image.clone().resize({ ...size, fit: 'fill' });
  if (tryLossless) {
    const data = (await resized(largest).png().toBuffer()).toString('base64');
    if (data.length <= maxLength) return { mimeType: 'image/png', data, size: largest };
  }
  for (let size = largest; ;) {
    const jpeg = resized(size).flatten({ background: 'white' }).jpeg({ quality: JPEG_QUALITY });
    const data = (await jpeg.toBuffer()).toString('base64');
    if (data.length <= maxLength) return { mimeType: 'image/jpeg', data, size };
    // The length follows the area. Aiming a little lower saves another round.
    size = scaled(size, 0.95 * Math.sqrt(maxLength / data.length));
  }
}
