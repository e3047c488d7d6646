// The menu by which a person names the encoding of an attached text file.
import { create } from "./page.js";

const ENCODINGS = {
  "": "Guess the encoding",
  cp1252: "Western (Windows-1252)",
  "iso-8859-15": "Western (ISO-8859-15)",
  cp850: "Western (DOS)",
  "mac-roman": "Western (Mac)",
  cp1250: "Central European (Windows-1250)",
  "iso-8859-2": "Central European (ISO-8859-2)",
  cp1257: "Baltic (Windows-1257)",
  cp1251: "Cyrillic (Windows-1251)",
  "koi8-r": "Cyrillic (KOI8-R)",
  cp866: "Cyrillic (DOS)",
  cp1253: "Greek (Windows-1253)",
  cp1254: "Turkish (Windows-1254)",
  cp1255: "Hebrew (Windows-1255)",
  cp1256: "Arabic (Windows-1256)",
  cp1258: "Vietnamese (Windows-1258)",
  cp874: "Thai (Windows-874)",
  cp932: "Japanese (Shift JIS)",
  "euc-jp": "Japanese (EUC-JP)",
  gb18030: "Simplified Chinese (GB18030)",
  cp950: "Traditional Chinese (Big5)",
  cp949: "Korean (EUC-KR)",
  "utf-8": "Unicode (UTF-8)",
};
const MAX_BYTES = 1024 * 1024; // The server refuses longer text.

async function isLegacyText(file) {
  if (file.size > MAX_BYTES || /^image\/|^application\/pdf$/.test(file.type)) return false;
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (bytes.includes(0)) return false; // It is binary or UTF-16.
  try {
    new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return false;
  } catch {
    return true;
  }
}

// A menu for the attachment at this index among those to upload. It shows only if the file needs one.
export function encodingMenu(attachment, index) {
  const { file } = attachment;
  const menu = create("select", {
    name: `encoding:${index}`,
    ariaLabel: `Encoding of ${file.name}`,
    hidden: true,
    onchange: () => (attachment.encoding = menu.value),
  });
  menu.append(...Object.entries(ENCODINGS).map(([value, label]) => new Option(label, value)));
  menu.value = attachment.encoding ?? "";
  // A file that cannot be read, such as a dropped folder, is reported when it is sent.
  isLegacyText(file).then((isNeeded) => (menu.hidden = !isNeeded), () => {});
  return menu;
}
