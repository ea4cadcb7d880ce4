/* oxlint-disable no-control-regex -- the signatures are bytes */
const SIGNATURES: [mimeType: string, start: RegExp][] = [
  ['image/png', /^\x89PNG\r\n/],
  ['image/jpeg', /^\xff\xd8\xff/],
  // The control byte tells a GIF from a text that starts with the format's name.
  ['image/gif', /^GIF8[79]a.{0,9}[\0-\x08]/s],
  ['image/webp', /^RIFF.{4}WEBP/s],
  ['image/tiff', /^(II[*+]\0|MM\0[*+])/],
  ['image/avif', /^\0.{3}ftyp(.{4})*?avi[fs]/s],
  ['application/pdf', /^%PDF-/],
];

/** How much of a file `typeOfBytes` looks at. */
export const SIGNATURE_BYTES = 36;

/** The type of the image or PDF that starts with these bytes. A file's name and label are often wrong. */
export function typeOfBytes(bytes: Buffer): string | undefined {
  const start = bytes.toString('latin1', 0, SIGNATURE_BYTES);
  return SIGNATURES.find(([, signature]) => signature.test(start))?.[0];
}

/** The image types that models take as they are. */
export const MODEL_IMAGE_TYPES = ['image/png', 'image/jpeg', 'image/gif', 'image/webp'];
