using System.ServiceModel;
using System.ServiceModel.Description;
using System.Transactions;

namespace Tests;

/// <summary>Messages that are no calls, and settings that cannot be honoured.</summary>
public sealed class BadInputTests : WcfFixture
{
    [ServiceContract(Name = nameof(ITill))]
    public interface INewerTill
    {
        [OperationContract(IsOneWay = true)]
        void Refund(string item);

        [OperationContract(IsOneWay = true)]
        void Pay(Payment payment, string cents);
    }

    [ServiceContract(SessionMode = SessionMode.Required)]
    public interface ISessional
    {
        [OperationContract(IsOneWay = true)]
        void Add();
    }

    [ServiceContract]
    public interface IAnswering
    {
        [OperationContract]
        int Total();
    }

    public void What_is_no_call_goes_to_poison_at_once_with_the_cause()
    {
        var queue = Shop().Create("till");
        var (till, newer) = (Client(), Client<INewerTill>("till"));
        till.Ring("a whole call");
        var whole = queue.Receive(Patience).BodyBytes;
        void SendBytes(byte[] body, string? type = null) => queue.Send(new QueuedMessage { BodyBytes = body, ContentType = type });
        (Action Send, string Cause)[] cases =
        [
            (() => SendBytes([]), "the body is no WCF call"),
            (() => queue.Send("plain XML"), "the body is no WCF call"),
            (() => SendBytes([.. "{}"u8], "application/json"), "the message is application/json"),
            (() => SendBytes([.. whole.Take(whole.Length / 3)]), "the body is no WCF call"),
            (() => SendBytes([.. whole.Take(whole.Length - 8)]), "the arguments of Ring cannot be read"),
            (() => till.Ring(new('x', 5000)), "maxReceivedMessageSize"),
            (() => till.Ring(new('x', 101)), "max string content length"),
            (() => newer.Refund("tea"), "no operation for the action http://tempuri.org/ITill/Refund"),
            (() => newer.Pay(new(), "many"), "the arguments of Pay cannot be read"),
        ];
        Array.ForEach(cases, one => one.Send());
        till.Ring("tea");

        using var host = Host<StrictTill>();
        Expect("tea");
        AwaitCount("till;poison", cases.Length);
        foreach (var (one, poison) in cases.Zip(new MessageQueue("till;poison").GetAllMessages(), (one, poison) => (one, poison)))
        {
            Contains(one.Cause, poison.LastError);
            True(poison.Attempts <= 1, $"{one.Cause} was retried");
        }
    }

    public void A_bad_body_that_an_inspector_reads_first_goes_to_poison_at_once()
    {
        var queue = Shop().Create("till");
        Client().Ring("a whole call");
        var whole = queue.Receive(Patience).BodyBytes;
        queue.Send(new QueuedMessage { BodyBytes = [.. whole.Take(whole.Length - 8)] });

        using var host = Host<Till>(prepare: new Extensions { OnMessage = message => message.GetReaderAtBodyContents().ReadOuterXml() }.AddTo);
        var poison = new MessageQueue("till;poison").Peek(Patience);
        Contains("the body cannot be read", poison.LastError);
        True(poison.Attempts <= 1, "it was retried");
    }

    public void A_body_too_large_to_be_received_whole_goes_to_poison_and_the_host_goes_on()
    {
        var shop = Shop();
        shop.RestartWith("max_message_size = \"1 GiB\"");
        using (var scan = File.Create($"{Folder}/scan"))
        {
            scan.SetLength(256 << 20);
        }

        using var host = Host<Till>();
        shop.Run("send", "till", "--file", "scan");
        Client().Ring("tea");
        Expect("tea");
        Contains("268435456 bytes", shop.Run("peek", "till;poison", "--table"));
    }

    public void The_attributes_of_a_generated_configuration_reach_the_queue_and_the_calls()
    {
        var shop = Shop();
        Host<StrictTill>().Close();
        Contains("\"retries\":3,\"retry_cycles\":1,\"retry_delay\":\"7s\",\"on_error\":\"reject\"", shop.Run("queue", "show", "till", "--json"));

        shop.Create("dead");
        Client("generated").Ring("for ever");
        Client().Ring("for a day");
        Equal(new[] { QueuedMessage.InfiniteTimeout, TimeSpan.FromDays(1) }, new MessageQueue("till").GetAllMessages().Select(message => message.TimeToBeReceived));
        Equal(TimeSpan.FromMinutes(2), new ChannelFactory<ITill>("generated").Endpoint.Binding.SendTimeout);
    }

    public void An_attribute_that_cannot_be_honoured_fails_the_opening_by_name()
    {
        string[] attributes =
        [
            "useActiveDirectory", "queueTransferProtocol", "useMsmqTracing", "receiveRetryCount", "customDeadLetterQueue",
            "mode", "msmqAuthenticationMode", "serializationFormat", "durable", "validityDuration",
        ];

        // App.config has a client endpoint for each, of the same name.
        Array.ForEach(attributes, attribute => Contains(attribute, Throws<Exception>(() => Client(attribute)).Message));
        True(!Throws<Exception>(() => Client("mode")).Message.Contains("line 0"));
    }

    public void Sessions_replies_and_other_ways_of_receiving_are_refused_when_the_host_opens()
    {
        Shop();
        string Refusal(Type contract, IEndpointBehavior behavior) => Throws<InvalidOperationException>(() => Host<Unfit>(
            prepare: host => host.AddServiceEndpoint(contract, new WaypostBinding(), Address("till")).Behaviors.Add(behavior))).Message;
        Contains("SessionMode.Required", Refusal(typeof(ISessional), new Extensions()));
        Contains("Total needs IsOneWay", Refusal(typeof(IAnswering), new Extensions()));
        Contains("synchronousReceive", Refusal(typeof(ITill), new Extensions { ReceiveSynchronously = true }));
        True(!MessageQueue.Exists("till"));
    }

    public void A_call_in_a_scope_without_an_outbox_is_refused_with_the_way_to_set_one()
    {
        var queue = Shop().Create("till");
        using (new TransactionScope())
        {
            Contains("Waypost.Outbox", Throws<InvalidOperationException>(() => Client().Ring("tea")).Message);
            Client<ITill>("till", new WaypostBinding { ExactlyOnce = false }).Ring("outside the scope");
        }

        Equal(1, queue.GetCount());
    }

    public sealed class Unfit : Till, ISessional, IAnswering
    {
        public void Add() => Handle(nameof(Add));

        public int Total() => 0;
    }
}
