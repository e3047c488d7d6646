// Small DOM functions that the other scripts share.

export const byId = (id) => document.getElementById(id);
export const on = (name, listener) => document.addEventListener(name, listener);
export const create = (tag, fields) => Object.assign(document.createElement(tag), fields);
