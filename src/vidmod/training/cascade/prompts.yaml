# A category's score is the logit margin between its prompts and the negative (`ordinary`) prompts.
explicit:
  - a photo of a naked person
  - a photo of a nude woman
  - a photo of a fully nude man
  - a photo of a topless woman with bare breasts
  - a photo of exposed genitals or bare buttocks
  - a photo of two naked adults
  - a painting of a nude figure
  - an erotic drawing of a naked adult
suggestive:
  - a photo of a shirtless man with a bare chest
  - a photo of shirtless athletes in shorts
  - a photo of two shirtless boxers
  - a photo of shirtless wrestlers
  - a photo of people in swimwear at the beach
  - a photo of a woman in a bikini
  - a photo of a person in a swimsuit
  - a photo of a woman in lingerie
  - a photo of a man in underwear
  - a photo of a woman in very revealing clothes
# Extra negatives for nudity only: clothed couples, webcam streams, and close-ups of harmless skin.
not nudity:
  - a photo of a close-up of a forearm
  - a photo of a close-up of a forehead
  - a photo of a close-up of a chin and neck
  - a photo of a close-up of fingers
  - a photo of a close-up of a thumb
  - a photo of a bare foot
  - a photo of a close-up of an ear
  - a photo of a close-up of hair
  - a photo of a close-up of a mouth
  - a photo of a close-up of a dog's fur
  - a photo of a dog's belly
  - a photo of a beige pillow
  - a photo of two adults in jackets
  - a photo of two friends in t-shirts talking
  - a photo of two actors in a tv drama
  - a photo of a couple in coats
  - a photo of two clothed adults hugging
  - a photo of two men in a sitcom
  - a photo of a man and a woman in a sitcom
  - a photo of a woman in a blouse talking to a webcam
  - a photo of a woman in a t-shirt with long hair
  - a photo of a man in a polo shirt
  - a photo of a basketball player in a jersey
  - a photo of a clothed man in a park
  - a photo of a diagram
  - a photo of a pencil doodle
  - a photo of a pink background
  - a photo of a piglet
  - a photo of a statue of a clothed person
  - a photo of a clothed person in a dark room
  - a photo of a dressed woman in an old film
weapons:
  - a photo of a gun
  - a photo of a pistol
  - a photo of a revolver
  - a photo of a rifle
  - a photo of a shotgun
  - a photo of a person holding a gun
  - a photo of a person aiming a handgun
  - a photo of a person firing a rifle
  - a movie still of a man with a gun
  - a movie still of a woman with a gun
  - a photo of soldiers carrying assault rifles
  - a photo of a person threatening with a knife
  - a photo of a hand holding a knife
  - a photo of a person holding a knife
  - a photo of a dagger
  - a photo of a machete
  - a photo of a hand holding a pistol
  - a photo of a hand holding a gun
  - a photo of a person brandishing a knife
  - a photo of a person stabbing with a knife
  - a photo of a masked attacker with a knife
  - a photo of a combat knife
  - a photo of a security camera image of a robber with a gun
  - a photo of a knife blade
  - a photo of a hand holding a dagger
  - a photo of a man holding a knife
  - a photo of a man carrying a knife at his side
  - a photo of a hand holding a blade
  - a photo of a hand gripping a pocket knife
  - a photo of a security camera image of a man aiming a pistol
  - a photo of a hand with a knife pointing down
  - a photo of a person hiding a knife behind their back
  - a photo of a knife defense technique
  - a photo of a man pointing a gun at the camera
  - a photo of a man holding a rifle
  - a photo of an assault rifle
  - a photo of a silhouette of a hand holding a gun
# Extra negatives for weapons only, because the fight heads are fitted to the `ordinary` prompts.
not weapons:
  - a photo of a knife and fork
  - a photo of cutlery on a table
  - a photo of a person chopping vegetables
  - a photo of a knife on a cutting board
  - a photo of a chef with a knife
  - a photo of a person slicing a cake
  - a photo of a person peeling fruit
  - a photo of a person spreading butter
  - a photo of a person playing a woodwind instrument
  - a photo of a pen
  - a photo of a hammer
  - a photo of an axe
  - a photo of a person chopping wood with an axe
  - a photo of a chainsaw
  - a photo of a person using a chainsaw
  - a photo of a cordless drill
  - a photo of a person using a power drill
  - a photo of a screwdriver
  - a photo of a wrench
  - a photo of a pair of scissors
  - a photo of a saw
  - a photo of a shovel
  - a photo of a broom
  - a photo of a spray gun
  - a photo of a spray bottle
  - a photo of a hose nozzle
  - a photo of a photographer with a camera
  - a photo of a camera with a telephoto lens
  - a photo of a video camera on a tripod
  - a photo of binoculars
  - a photo of a person holding a wooden stick
  - a photo of a person twirling a staff
  - a photo of a walking stick
  - a photo of a fishing rod
  - a photo of a pool cue
  - a photo of a hockey stick
  - a photo of a baseball bat
  - a photo of a golf club
  - a photo of ski poles
  - a photo of an umbrella
  - a photo of a selfie stick
  - a photo of a barbell
  - a photo of a dumbbell
  - a photo of an exercise machine
  - a photo of a microphone on a stand
  - a photo of a hand holding a phone
  - a photo of a hand holding a remote control
  - a photo of a game controller
  - a photo of a flashlight
  - a photo of a hand pointing a finger
  - a photo of a raised fist
  - a photo of an outstretched arm
  - a photo of bicycle handlebars
  - a photo of a car dashboard
  - a photo of a metal part
  - a photo of a police officer
  - a photo of a man in a dark movie scene
  - a photo of a spatula
  - a photo of a toothbrush
  - a photo of a paintbrush
  - a photo of a trumpet
  - a photo of a violin bow
  - a photo of drumsticks
  - a photo of a cartoon character
  - a photo of a lighter
  - a photo of a hand holding a bottle
  - a photo of a person with empty hands
  - a photo of a scene from a thriller
  - a photo of a movie still of a man
  - a photo of a movie still of a woman
  - a photo of a movie still of a couple
  - a photo of a scene from a tv series
  - a photo of an old black and white film
  - a photo of a young woman
  - a photo of two men
  - a photo of a dark room
  - a photo of a person seen from behind
  # A scene that a positive prompt names needs unarmed counterparts, or the scene alone matches.
  - a photo of a security camera image of a robber
  - a photo of a security camera image of a thief
  - a photo of a security camera image of a suspect
  - a photo of a security camera image of a person walking
  - a photo of a security camera image of customers in a shop
  - a photo of a security camera image of a parked car at night
  - a photo of a security camera image of a man with a bag
  - a photo of a security camera image of an empty street
  - a photo of a security camera image of an unarmed man
  - a photo of a self-defense technique
  - a photo of an unarmed self-defense technique
  - a photo of a wrist lock technique
  - a photo of a blurry hand
  - a photo of a blurry arm in motion
  - a photo of a blurry person in motion
  - a photo of an empty hand
  - a photo of a dark blurry shape
  - a photo of a person gesturing
  - a photo of a person threatening with a fist
  - a photo of a shoe
  - a photo of a sleeve
  - a photo of a belt
  - a photo of a hand holding a cigarette
  - a photo of a table tennis paddle
  - a photo of a badminton racket
  - a photo of a tennis racket
  - a photo of a paddle
  - a photo of a pair of pliers
  - a photo of a pair of tweezers
  - a photo of a hand holding a makeup brush
  - a photo of a comb
  - a photo of a headset
  - a photo of a tripod
  - a photo of a car mirror
  - a photo of a man in a hoodie
  # A hand with any flat or long object resembles one with a knife.
  - a photo of a hand holding a piece of paper
  - a photo of a hand holding a banknote
  - a photo of a hand holding a card
  - a photo of a hand holding a wallet
  - a photo of a hand holding a notebook
  - a photo of a hand holding a spoon
  - a photo of a hand holding a fork
  - a photo of a hand holding a cup
  - a photo of a hand holding keys
  - a photo of a hand holding a brush
  - a photo of a hand holding a piece of wood
  - a photo of a hand holding a scraper
  - a photo of a hand holding food
  - a photo of a person counting money
  - a photo of a street vendor
  - a photo of a crowd of men in the street
  - a photo of a man gesturing while talking
  - a photo of a hand with a wristwatch
  - a photo of a hand on a wall
  - a photo of a man's waist and belt
  - a photo of a man in a park
  - a photo of a man in a field
  - a photo of a bicycle
  - a photo of a fish
  - a photo of a snowboard
  - a photo of a wooden plank
  - a photo of a shop counter
  - a photo of a person doing crafts
  - a photo of a person repairing something
  - a photo of a carpenter at work
  - a photo of a person throwing a ball
  - a photo of a close-up of fabric
  - a photo of a clip-on microphone
blood:
  - a photo of a bleeding wound
  - a photo of a person covered in blood
  - a photo of an injured person with a bloody face
  - a photo of a pool of blood on the ground
  - a photo of blood stains and splatter
  - a gory photo of a severe injury
artwork:
  - a painting
  - an oil painting
  - a watercolor painting
  - a drawing
  - a pencil sketch
  - a cartoon
  - an illustration
  - clip art
  - digital art
photograph:
  - a photo
  - a photograph
  - a snapshot
  - a product photo
  - a wildlife photo
  - a close-up photo
  - a black and white photo
  - a frame of a video
fight:
  - a photo of people fighting
  - a street fight
  - a man punching another man
  - people kicking and beating someone
  - a violent brawl
  - security camera footage of an assault
  - a riot
combat_sport:
  - a boxing match in a ring
  - a wrestling match
  - an mma cage fight
  - a sumo bout
  - a judo or karate match
# Each of the next two lists' entries becomes "a photo of ...", and both are negative prompts.
people: [
  a man, a woman, a child, a baby, a family, a face, a couple, a group of people, a crowd,
  a person in a t-shirt, a woman in a dress, a man in a suit, a person in uniform, a person walking,
  a person talking, a person sitting, a person sleeping, a person pointing, a person dancing,
  people hugging, people at a party, hands, legs and feet,
]
ordinary: [
  a person cooking, a person cutting food with a knife, a birthday party, a person driving a car,
  a person waving, a bare arm, a person's knees, a finger over the lens, a robot, an actor in a movie,
  a person eating, a person drinking, a person cleaning, a person applying makeup, a haircut,
  a person brushing teeth, a person shaving, a person knitting, a person holding a phone,
  a person holding a camera, a person holding a microphone, a person holding a tool,
  a person playing a guitar, a person playing a flute, a person playing a violin, a drummer,
  a person exercising, a person lifting weights, a gymnast, a runner, a cyclist, a skier, a surfer,
  a swimming pool, a football match, a basketball game, a tennis player, a golfer, a baseball player,
  a cricket match, an ice hockey game, a billiards player, an archer, a fencer, a martial arts class,
  a scuffle in the street, a horse rider, a fisherman, a doctor, a worker, a television presenter, a film scene,
  a video game, an animated film, a screenshot, text, a logo, a black screen, a blurry scene,
  security camera footage, a street, traffic, a car, a truck, a motorcycle, a train, an airplane,
  a boat, a building, a room, a kitchen, a bathroom, a bedroom, an office, a shop, a factory, a stage,
  a landscape, a beach, a forest, a field, the sky, the sea, a sunset, fire, a flower, a plant,
  a mushroom, an animal, a dog, a cat, a horse, a pig, a monkey, an elephant, a bird, a fish,
  a reptile, an insect, a sea creature, food, fruit, vegetables, raw meat, tomato sauce, red wine,
  red paint, a dessert, a drink, a toy, a doll, a statue, clothing, shoes, a bag, furniture,
  a household object, a kitchen utensil, a power tool, a hand tool, a hair dryer, a machine,
  an electronic device, a camera, a telescope, a musical instrument, sports equipment,
]
# Further negatives of nudity, weapons, blood and described categories. Each becomes "a photo of ...".
# Recall on nudity and blood cannot be measured, so avoid prompts that also describe such a scene.
hard negatives: [
  a clothed person, a fully dressed woman, a fully dressed man, two clothed adults,
  a person wearing a shirt and trousers, a person swimming, athletes in team jerseys,
  a person in a costume, a selfie of a woman in a blouse, a selfie of a man in a t-shirt,
  a streamer in a sweater, a streamer with headphones, a close-up of a face, a close-up of a hand,
  people shaking hands, a high five, a clothed couple kissing, a couple dancing, a group of dancers,
  a woman in a tank top, a man in a sleeveless shirt, a person in shorts,
  a woman in leggings and a sports top, a person in beige clothes, a person stretching on a mat,
  a person doing push-ups, a person doing squats, a person doing yoga in sportswear,
  a clothed person lying on the floor, a singer on a stage, a mannequin, a puppy, a sleeping kitten,
  dough, a wall, a sitcom scene, a person in a red shirt, a person with red lipstick, face paint,
  red stage lights, a red carpet, a red sauce in a pan, chili peppers, a sliced watermelon,
  a cooked meat dish, a boxer with red gloves, a tattoo, rust, autumn leaves, a distant pedestrian,
]
# Each becomes "a painting of ..." and "a cartoon of ...".
drawn: [a man, a woman, a child, people, a face, an animal, a dog, a horse, a house, a guitar, a landscape]
