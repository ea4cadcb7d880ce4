import MarkdownIt from 'markdown-it';
import { useMemo } from 'preact/hooks';

/** Above this, text is shown as it is: parsing it again for each token would stall the page. */
const LONGEST = 100_000;

// No HTML, and no images, whose addresses could carry data away without a click.
const markdown = new MarkdownIt({ html: false, breaks: true }).disable('image');
markdown.validateLink = (url) => /^(https?:|mailto:)/i.test(url);
markdown.renderer.rules.link_open = (tokens, index, options, _env, renderer) => {
  tokens[index]!.attrSet('target', '_blank');
  tokens[index]!.attrSet('rel', 'noopener noreferrer');
  return renderer.renderToken(tokens, index, options);
};

export function Markdown({ text }: { text: string }) {
  const html = useMemo(() => text.length <= LONGEST && markdown.render(text), [text]);
  return html === false ? <pre>{text}</pre> : <div class="markdown" dangerouslySetInnerHTML={{ __html: html }} />;
}
