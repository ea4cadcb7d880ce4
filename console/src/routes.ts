import { useEffect, useState } from 'preact/hooks';

export const sessionLink = (id: string): string => `#${new URLSearchParams({ session: id }).toString()}`;

/** The page is in the fragment, which the browser never sends. */
export function useRoute(): URLSearchParams {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const onChange = () => setHash(location.hash);
    addEventListener('hashchange', onChange);
    return () => removeEventListener('hashchange', onChange);
  }, []);
  return new URLSearchParams(hash.slice(1));
}
