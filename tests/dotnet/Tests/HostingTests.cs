using System.Collections.Concurrent;
using System.Transactions;
using Wcf = System.ServiceModel;

namespace Tests;

/// <summary>How a host runs a service: its instances, WCF's attributes, its bindings, and what it takes for a call.</summary>
public sealed class HostingTests : Fixture
{
    private readonly ConcurrentQueue<string> _log = [];

    [Wcf.ServiceContract]
    public interface IGate
    {
        [Wcf.OperationContract(Name = "Lift")]
        void Open();

        void Demolish();
    }

    [Wcf.ServiceContract(SessionMode = Wcf.SessionMode.Required)]
    public interface IConversation;

    public interface IYard
    {
        void Note(string text);

        void Load(MsmqMessage<Order> order);
    }

    public void A_shared_instance_runs_one_call_at_a_time_across_its_endpoints()
    {
        Shop();
        var overlaps = new Overlaps();
        foreach (var queue in new[] { "one", "two" })
        {
            MessageQueue.Create(queue);
            Enumerable.Range(0, 50).ToList().ForEach(Client<ISink<int>>(queue).Take);
        }

        using var host = Open(new(overlaps), typeof(ISink<int>), new("one") { Ordered = false }, new("two") { Ordered = false });
        Eventually(() => overlaps.Ended == 100);
        Equal(1, overlaps.Running.Max());
    }

    public void A_shared_instance_can_ask_for_several_calls_at_once()
    {
        Shop();
        using var meeting = new Meeting();
        using var host = Open(new(meeting), typeof(ISink<int>), new Endpoint("one") { Ordered = false });
        Client<ISink<int>>("one").Take(1);
        Client<ISink<int>>("one").Take(2);
        Eventually(() => meeting.Met);
    }

    public void A_handler_that_rolls_back_its_transaction_fails_its_call()
    {
        Shop();
        using var host = Open(new(new Doomed()), typeof(ISink<int>), new Endpoint("one") { ReceiveRetryCount = 0, MaxRetryCycles = 0 });
        Client<ISink<int>>("one").Take(1);
        Contains("rolled back", new MessageQueue("one;poison").Peek(Patience).LastError);
    }

    public void Wcfs_own_attributes_are_honoured_or_named()
    {
        var shop = Shop();
        var made = new List<Gate>();
        object Make()
        {
            made.Add(new());
            return made.Last();
        }

        using (Open(new(typeof(Gate), Make), typeof(IGate), new Endpoint("gate")))
        {
            Contains("[ServiceBehavior(UseSynchronizationContext=True)] on Gate has no effect", string.Join("\n", _log));
            Contains("[Audit] on Gate has no effect", string.Join("\n", _log));
            Client<IGate>("gate").Open();
            Throws<NotSupportedException>(Client<IGate>("gate").Demolish);
            shop.Run("send", "gate", "{}", "--label", "Open");
            shop.Run("send", "gate", "{}", "--label", "Demolish");
            Contains("no operation", new MessageQueue("gate;poison").Receive(Patience).LastError);
        }

        Equal(new[] { "Lift", "Open", "disposed" }, made.Single().Seen);
        Contains("session", Throws<InvalidOperationException>(() => Client<IConversation>("gate")).Message);
    }

    public void A_handler_that_asks_for_a_scope_commits_it_with_what_it_sends()
    {
        using var told = Shop().Create("told");
        var service = new Scoped();
        using var host = Open(new(service), typeof(ISink<int>), new Endpoint("one"));
        Client<ISink<int>>("one").Take(1);
        Eventually(() => new MessageQueue("one").GetCount() == 0);
        Equal(new[] { TransactionStatus.Aborted, TransactionStatus.Committed }, service.Outcomes);
        Equal(new[] { "attempt 2", "Take" }, told.GetAllMessages().Select(message => message.Label));
    }

    public void An_integration_endpoint_carries_plain_messages_and_the_rest_of_the_file_is_named()
    {
        var shop = Shop();
        File.WriteAllText($"{Folder}/app.config", """
            <configuration><system.serviceModel>
              <services><service name="Yard" behaviorConfiguration="throttled">
                <endpoint address="msmq.formatname:DIRECT=OS:.\private$\yard" binding="msmqIntegrationBinding" contract="IYard" />
                <endpoint address="net.tcp://localhost/yard" binding="netTcpBinding" contract="IYard" />
              </service></services>
              <client><endpoint address="msmq.formatname:DIRECT=OS:.\private$\yard" binding="msmqIntegrationBinding" contract="IYard" /></client>
            </system.serviceModel></configuration>
            """);
        var (configuration, yard) = (ServiceConfiguration.Load($"{Folder}/app.config"), new Yard());
        var client = new ChannelFactory<IYard>(configuration.Client("IYard")).CreateChannel();
        using var queue = shop.Create("yard");
        client.Load(new(new() { Item = "sand" }) { Label = "urgent" });
        Contains("<Item>sand</Item>", new StreamReader(queue.Peek().BodyStream).ReadToEnd());
        queue.Send("by a queue");
        shop.Run("send", "yard", """{"text": "by a call"}""", "--label", "Note", "--content-type", "application/json");
        queue.Send(5);

        using var host = new ServiceHost(yard) { Configuration = configuration, Log = _log.Enqueue };
        host.Open();
        Contains("not the XML", new MessageQueue("yard;poison").Receive(Patience).LastError);
        Equal(new[] { "urgent sand", "by a queue", "by a call" }, yard.Seen);
        Contains("line 2: behaviorConfiguration=\"throttled\" has no effect", string.Join("\n", _log));
        Contains("line 4: the netTcpBinding endpoint", string.Join("\n", _log));
        Contains("use netMsmqBinding", Throws<InvalidOperationException>(() => _ = new ChannelFactory<IKitchen>(configuration.Client("IYard"))).Message);
    }

    public void A_queue_that_the_node_declares_keeps_its_settings_and_is_served()
    {
        var shop = Shop();
        shop.Kill();
        File.WriteAllText($"{shop.Data}/waypost.toml", "[queues.declared]\nretries = 1\n");
        shop.Start();
        var sink = new Sink<int>();
        using var host = Open(new(sink), typeof(ISink<int>), new Endpoint("declared") { ReceiveRetryCount = 9 });
        Contains("are not applied", _log.Single());
        Client<ISink<int>>("declared").Take(1);
        Eventually(() => !sink.Seen.IsEmpty);
    }

    public void A_receipt_or_a_dead_letter_is_no_call()
    {
        var shop = Shop();
        var sink = new Sink<int>();
        using var host = Open(new(sink), typeof(ISink<int>), new Endpoint("closed"));
        shop.Create("unread");
        Expire(shop, "unread", 1, "--admin-queue", "closed", "--receipts", "all");
        Expire(shop, "unread", 2, "--dead-letter-queue", "closed");
        using var poison = new MessageQueue("closed;poison");
        Eventually(() => poison.GetCount() == 3);
        Equal(1, poison.GetAllMessages().Count(message => message.LastError!.Contains("it is a dead letter")));
        Equal(2, poison.GetAllMessages().Count(message => message.LastError!.Contains("it is a receipt")));
        True(sink.Seen.IsEmpty);
    }

    public void A_service_for_dead_letters_gets_its_machines_own_and_no_receipt()
    {
        var (shop, hq) = Pair();
        hq.Create("unread");
        var (ofSystem, ofPrivate) = (new Sink<int>(), new Undertaker());
        using var first = Open(new(ofSystem), typeof(ISink<int>), new Endpoint("net.msmq://localhost/system$;DeadXact"));
        using var second = Open(new(ofPrivate), typeof(ISink<int>), new Endpoint("dead"));
        Expire(shop, "net.msmq://hq/private/unread", 1, "--admin-queue", "dead", "--receipts", "not-arrived,not-received");
        shop.Run("send", "net.msmq://hq/private/unread", """{"value": 2}""", "--label", "Take", "--dead-letter-queue", "dead");
        Eventually(() => !ofSystem.Seen.IsEmpty);
        hq.Run("queue", "set", "unread", "--retries", "0", "--retry-cycles", "0", "--on-error", "reject");
        using var transaction = new MessageQueueTransaction();
        transaction.Begin();
        new MessageQueue("unread", hq.Connection).Receive(Patience, transaction);
        transaction.Abort("not wanted");

        Contains("it is a receipt", new MessageQueue("dead;poison").Receive(Patience).LastError);
        Eventually(() => !ofPrivate.Seen.IsEmpty);
        Equal(new object[] { new[] { 1 }, new[] { 2 } }, new object[] { ofSystem.Seen, ofPrivate.Seen });
    }

    private static void Expire(Node node, string to, int value, params string[] options) =>
        node.Run(["send", to, $$"""{"value": {{value}}}""", "--label", "Take", "--ttl", "50ms", .. options]);

    private static T Client<T>(string address)
        where T : class => new ChannelFactory<T>(new Endpoint(address)).CreateChannel();

    private ServiceHost Open(ServiceHost host, Type contract, params Endpoint[] endpoints)
    {
        host.Log = _log.Enqueue;
        Array.ForEach(endpoints, endpoint => host.AddServiceEndpoint(contract, endpoint));
        host.Open();
        return host;
    }

    private sealed class Overlaps : ISink<int>
    {
        private int _running;
        private int _ended;

        public ConcurrentQueue<int> Running { get; } = [];

        public int Ended => Volatile.Read(ref _ended);

        public void Take(int value)
        {
            Running.Enqueue(Interlocked.Increment(ref _running));
            Thread.Sleep(2);
            Interlocked.Decrement(ref _running);
            Interlocked.Increment(ref _ended);
        }
    }

    [ServiceBehavior(ConcurrencyMode = ConcurrencyMode.Multiple)]
    private sealed class Meeting : ISink<int>, IDisposable
    {
        private readonly Barrier _barrier = new(2);

        public bool Met => _barrier.CurrentPhaseNumber > 0;

        public void Take(int value) => _barrier.SignalAndWait(Patience);

        public void Dispose() => _barrier.Dispose();
    }

    [AttributeUsage(AttributeTargets.Class)]
    private sealed class AuditAttribute : Attribute, Wcf.IServiceBehavior;

    [Audit, Wcf.ServiceBehavior(InstanceContextMode = Wcf.InstanceContextMode.Single, UseSynchronizationContext = true)]
    private sealed class Gate : IGate, IDisposable
    {
        public List<string> Seen { get; } = [];

        public void Open() => Seen.Add(OperationContext.Current!.Message.Label);

        public void Demolish() => Seen.Add("demolished");

        public void Dispose() => Seen.Add("disposed");
    }

    private sealed class Scoped : ISink<int>
    {
        public ConcurrentQueue<TransactionStatus> Outcomes { get; } = [];

        [OperationBehavior(TransactionScopeRequired = true)]
        public void Take(int value)
        {
            var attempt = OperationContext.Current!.Message.Attempts;
            Transaction.Current!.TransactionCompleted += (_, ended) => Outcomes.Enqueue(ended.Transaction!.TransactionInformation.Status);
            new MessageQueue("told").Send("text", $"attempt {attempt}", MessageQueueTransactionType.Automatic);
            Client<ISink<int>>("told").Take(value);
            True(attempt > 1, "the first attempt fails");
        }
    }

    private sealed class Doomed : ISink<int>
    {
        [OperationBehavior(TransactionScopeRequired = true)]
        public void Take(int value) => Transaction.Current!.Rollback();
    }

    private sealed class Yard : IYard
    {
        public ConcurrentQueue<string> Seen { get; } = [];

        public void Note(string text) => Seen.Enqueue(text);

        public void Load(MsmqMessage<Order> order) => Seen.Enqueue($"{order.Label} {order.Body.Item}");
    }

    [ServiceBehavior(AddressFilterMode = AddressFilterMode.Any)]
    private sealed class Undertaker : ISink<int>
    {
        public ConcurrentQueue<int> Seen { get; } = [];

        public void Take(int value) => Seen.Enqueue(value);
    }
}
