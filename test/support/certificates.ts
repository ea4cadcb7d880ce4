import { execFileSync } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { inject } from 'vitest';

/** The paths of a new certificate and its key. Without an `issuer` it signs itself, and can sign others. */
export function certificate(name, { issuer, altNames = [name] }: any = {}) {
  const folder = mkdtempSync(join(inject('temporal').root, 'certificate-'));
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const args = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1'.split(' ');
  args.push('-subj', `/CN=${name}`, '-out', cert, '-keyout', key);
  if (issuer) {
    args.push('-CA', issuer.cert, '-CAkey', issuer.key, '-addext', 'basicConstraints=CA:FALSE');
    args.push('-addext', `subjectAltName=${altNames.map((altName) => `DNS:${altName}`).join()}`);
  }
  execFileSync('openssl', args, { stdio: 'pipe' });
  return { cert, key };
}
