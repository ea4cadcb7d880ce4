const secrets = new Set<string>();

/** Shorter values are placeholders such as `none`, and hiding them would garble ordinary words. */
const MIN_SECRET_LENGTH = 8;

/** Registers a credential that this process holds, so that `redact` hides it. */
export function keepSecret(value: string | undefined): void {
  if (!value || value.length < MIN_SECRET_LENGTH) return;
  for (const form of [value, JSON.stringify(value).slice(1, -1), encodeURIComponent(value)]) secrets.add(form);
}

/** Hides every registered credential. Text from a provider or a tool passes through here before it is stored. */
export function redact(text: string): string {
  const found = [...secrets].filter((secret) => text.includes(secret));
  // Longest first, or a secret that contains another would be left half visible.
  return found
    .sort((a, b) => b.length - a.length)
    .reduce((rest, secret) => rest.replaceAll(secret, '[redacted]'), text);
}
