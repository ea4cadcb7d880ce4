import { createCipheriv } from 'node:crypto';
import { crc32 } from 'node:zlib';
import sharp from 'sharp';
import { expect, test, vi } from 'vitest';
import { fitImage } from '../../src/tools/image-scaling.js';
import { fitImages } from '../../src/tools/images.js';

vi.mock('../../src/tools/image-scaling.js', { spy: true });

const plain = (width, height, background = 'teal') => sharp({ create: { width, height, channels: 3, background } });

/** A picture that does not compress. */
function noise(width, height) {
  const cipher = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16));
  return sharp(cipher.update(Buffer.alloc(width * height * 3)), { raw: { width, height, channels: 3 } });
}

const image = (bytes: Buffer, mimeType = 'image/png', kind = 'image') => ({
  type: 'file',
  file: { kind, name: 'shot', mimeType, source: { type: 'base64', data: bytes.toString('base64') } },
});
const user = (...content) => ({ role: 'user', id: 'u', content });
const results = (...content) => ({ role: 'tool', id: 't', content: [{ id: 'c', name: 'read', content }] });
const frozen = (value) => JSON.parse(JSON.stringify(value), (_key, item) => Object.freeze(item));
const decoded = (part) => sharp(Buffer.from(part.file.source.data, 'base64'));

async function fit(messages) {
  const notices: string[] = [];
  const fitted: any = await fitImages(messages, (notice) => notices.push(notice));
  return { fitted, notices, parts: fitted[0].content };
}

test('a conversation with no images, or only sound ones, is not even copied', async () => {
  const formats = ['png', 'jpeg', 'gif', 'webp'] as const;
  const sound = await Promise.all(
    formats.map(async (to) => image(await plain(8000, 2)[to]().toBuffer(), `image/${to}`)),
  );
  const others = [
    image(Buffer.from('%PDF-1.7'), 'application/pdf', 'document'),
    image(Buffer.from('<svg/>'), 'image/svg+xml', 'text'),
    { type: 'file', file: { ...sound[0]!.file, source: { type: 'url', url: 'https://example.com/a.png' } } },
  ];
  for (const messages of [[{ role: 'user', content: 'hi' }], [user(...sound), results(...others)]]) {
    const { fitted, notices } = await fit(messages);
    expect(fitted).toBe(messages);
    expect(notices).toEqual([]);
  }
});

test('a tall image is scaled, the model is told both sizes, and all else stays', async () => {
  const tall = image(await plain(128, 9000).png().toBuffer());
  const messages = frozen([user({ type: 'text', text: 'hi' }), results(tall)]);
  const { fitted, notices } = await fit(messages);
  expect(notices).toEqual(['The image "shot" was scaled from 128x9000 to 114x8000 pixels.']);
  expect(fitted[0]).toBe(messages[0]);
  expect(fitted[1]).toMatchObject(results({ type: 'file' }, { type: 'text', text: `[${notices[0]}]` }));
  const sent = await decoded(fitted[1].content[0].content[0]).metadata();
  expect(sent).toMatchObject({ format: 'png', width: 114, height: 8000 });
});

test('the 21st image, linked ones included, lowers the limit to 2,000 pixels', async () => {
  const wide = image(await plain(2600, 1).png().toBuffer());
  const linked = { type: 'file', file: { ...wide.file, source: { type: 'url', url: 'https://example.com/a.png' } } };
  const twenty = frozen([user(...Array(20).fill(wide))]);
  expect((await fit(twenty)).fitted).toBe(twenty);
  const { parts, notices } = await fit([...twenty, results(linked)]);
  expect(notices).toHaveLength(20);
  expect(await decoded(parts[38]).metadata()).toMatchObject({ width: 2000, height: 1 });
});

test('a heavy image is compressed before it loses pixels, and many share the size of one request', async () => {
  const heavy = image(await noise(1200, 1200).png({ compressionLevel: 0 }).toBuffer());
  const [alone] = (await fit([user(heavy)])).parts;
  expect(heavy.file.source.data.length).toBeGreaterThan(5 * 2 ** 20);
  expect(alone.file.source.data.length).toBeLessThanOrEqual(5 * 2 ** 20);
  expect(alone.file.mimeType).toBe('image/jpeg');
  expect(await decoded(alone).metadata()).toMatchObject({ format: 'jpeg', width: 1200 });

  const { fitted, notices } = await fit([user(...Array(30).fill(alone))]);
  expect(alone.file.source.data.length * 30).toBeGreaterThan(32e6);
  expect(JSON.stringify(fitted).length).toBeLessThan(28e6);
  expect(notices[0]).toContain('scaled from 1200x1200');
});

test('the bytes decide the type, whatever the label or the wrapping', async () => {
  const jpeg = await plain(9, 9).jpeg().toBuffer();
  const right = image(jpeg, 'image/jpeg');
  const { data } = right.file.source;
  const wrapped = [
    { type: 'url', url: `data:image/png;base64,${data}` },
    { type: 'base64', data: `data:image/jpeg;base64,${data}` },
    { type: 'base64', data: data.replace(/.{76}/g, '$&\n') },
  ].map((source) => ({ type: 'file', file: { ...right.file, source } }));
  const mislabelled = [image(jpeg), image(jpeg, 'image/jpg'), image(jpeg, 'application/pdf', 'document')];
  const { parts, notices } = await fit([user(...mislabelled, ...wrapped, image(Buffer.from('%PDF-1.7')))]);
  expect(parts).toMatchObject([...Array(6).fill(right), { file: { kind: 'document', mimeType: 'application/pdf' } }]);
  expect(notices[0]).toBe('The file "shot" was sent as image/jpeg, which is its real type.');
});

test.each(['tiff', 'avif'] as const)('%s is converted', async (format) => {
  const { parts } = await fit([user(image(await plain(30, 20)[format]().toBuffer(), `image/${format}`))]);
  expect(parts[0].file.mimeType).toBe('image/png');
  expect(await decoded(parts[0]).metadata()).toMatchObject({ format: 'png', width: 30, height: 20 });
});

test('a photo that was taken sideways is sent upright', async () => {
  const whiteOnTheLeft = plain(8900, 90, 'black').extend({ left: 100, background: 'white' });
  const photo = await whiteOnTheLeft.withMetadata({ orientation: 6 }).jpeg().toBuffer();
  const { parts, notices } = await fit([user(image(photo, 'image/jpeg'))]);
  expect(notices).toEqual(['The image "shot" was scaled from 90x9000 to 80x8000 pixels, and turned upright.']);
  const pixels = await decoded(parts[0]).raw().toBuffer();
  expect([pixels[79 * 3]! > 200, pixels.at(-1)! < 50]).toEqual([true, true]);
});

test('what is corrupt or would unpack to gigabytes becomes a note', async () => {
  const whole = await Promise.all((['png', 'jpeg'] as const).map((to) => noise(99, 99)[to]().toBuffer()));
  const garbled = Buffer.from(whole[0]!).fill(7, 5000, 5100);
  const bomb = Buffer.from(whole[0]!);
  bomb.writeUInt32BE(50_000, 16);
  bomb.writeUInt32BE(50_000, 20);
  bomb.writeUInt32BE(crc32(bomb.subarray(12, 29)), 29);
  const cases: [Buffer, string][] = [
    ...whole.map((bytes): [Buffer, string] => [bytes.subarray(0, bytes.length * 0.8), 'it is corrupt']),
    [garbled, 'it is corrupt'],
    [bomb, 'it has 50000x50000 pixels'],
  ];
  const { parts, notices } = await fit([user(...cases.map(([bytes]) => image(bytes)))]);
  expect(notices).toEqual(cases.map(([, why]) => expect.stringContaining(`"shot" was left out, because ${why}`)));
  expect(parts).toEqual(notices.map((notice) => ({ type: 'text', text: `[${notice}]` })));
});

test('bytes of no known type or size are left for the provider to take or refuse', async () => {
  const svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>';
  const given = ['', '<html>Not found</html>', svg, 'GIF89a'].map((text) => image(Buffer.from(text)));
  expect(await fit([user(...given)])).toMatchObject({ parts: given, notices: [] });
});

test('an image is worked on once, and gives the same bytes if it has to be done again', async () => {
  const messages = frozen([user(image(await noise(9001, 9).png().toBuffer()))]);
  vi.mocked(fitImage).mockClear();
  const first = await fit(messages);
  expect(await fit(messages)).toEqual(first);
  expect(await fit(structuredClone(messages))).toEqual(first);
  expect(fitImage).toHaveBeenCalledTimes(1);
  const again = await fitImage(...vi.mocked(fitImage).mock.calls[0]!);
  expect(again).toMatchObject({ data: first.parts[0].file.source.data });
});
