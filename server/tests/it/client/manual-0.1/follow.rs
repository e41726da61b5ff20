use keyquay_client::{Client, Error, Event};

async fn follow(client: &Client) -> Result<(), Error> {
    let mut watch = client.watch("peers");
    while let Some(event) = watch.next().await {
        match event {
            Ok(Event::Put(entry)) => println!("+ {:?}", entry.value),
            Ok(Event::Remove(entry) | Event::Expire(entry)) => println!("- {:?}", entry.value),
            Ok(_) => {}
            Err(error) if error.is_transient() => eprintln!("{error}; still trying"),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
