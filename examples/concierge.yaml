# Keeps each traveller's trip and its own notes in the state, and books through an HTTP API.
# The model never names the traveller or the trip: both are bound.
#   export TRAVEL_API=https://travel.example.com TRAVEL_TOKEN=...
#   handoff chat examples/concierge.yaml --owner customer-17 --session holiday
name: concierge
models:
  default: {model: "mistral:mistral-large-latest", max_output_tokens: 1000}
limits: {cost: 0.50, time: 5m}
vars:
  timezone: {default: UTC, from_caller: true}
state: {trip: null, notes: []}
skills:
  note:
    description: Remembers one of the traveller's preferences.
    args: {text: string}
    set: {notes: "{{ state.notes + [arguments.text] }}"}
  start_trip:
    description: Begins a trip to a city.
    http:
      method: POST
      url: "${TRAVEL_API:-https://travel.example.com}/travellers/{traveller}/trips"
      headers: &key {Authorization: "Bearer ${TRAVEL_TOKEN:-none}"}
    args: {traveller: string, city: string, nights: {type: integer, minimum: 1}}
    bind: {traveller: "{{ owner }}"}
    set: {trip: "{{ result }}"}
    ordered: true
    # The API answers a repeated `Idempotency-Key` as it did the first time.
    repeatable: true
  find_hotels:
    description: Lists the hotels of a city.
    http:
      url: "${TRAVEL_API:-https://travel.example.com}/hotels"
      query: {city: "{city}", max_price: "{max_price}"}
      headers: *key
    args: {city: string, max_price: {type: number, default: null}}
  book_hotel:
    description: Books a hotel for the present trip. Start a trip first.
    http:
      method: PUT
      url: "${TRAVEL_API:-https://travel.example.com}/travellers/{traveller}/trips/{trip}/hotel"
      body: {hotel_id: "{hotel}"}
      headers: *key
    args: {traveller: string, trip: string, hotel: string}
    bind: {traveller: "{{ owner }}", trip: "{{ state.trip.id }}"}
    set: {trip: "{{ result }}"}
    approval: true
    repeatable: true
agents:
  concierge:
    instructions_template_file: prompts/concierge.md
    skills: [note, start_trip, find_hotels, book_hotel]
