// Makes a form's date fields mean days in the browser's time zone, in which pages show every time.

// A range includes its last day, so `until` stands for the midnight that ends that day.
const endsRange = (field) => field.name === "until";

function showDay(field) {
  const moment = new Date(Date.parse(field.dataset.moment) - (endsRange(field) ? 1 : 0));
  field.valueAsNumber = Date.UTC(moment.getFullYear(), moment.getMonth(), moment.getDate());
}

function momentOf(field) {
  const midnight = new Date(`${field.value}T00:00`);
  if (endsRange(field)) midnight.setHours(24);
  return midnight.toISOString();
}

export function setUpLocalDays(form) {
  const fields = [...form.querySelectorAll("[type=date]")];
  fields.filter(({ dataset }) => dataset.moment).forEach(showDay);
  form.addEventListener("formdata", ({ formData }) => {
    for (const field of fields.filter(({ value }) => value)) formData.set(field.name, momentOf(field));
  });
}
